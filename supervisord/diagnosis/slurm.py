"""What the state in which Slurm ended a job adds to the verdict from its nodes."""

from collections.abc import Sequence
from typing import Any

from ..model.verdict import Diagnosis, quote
from ..text.formats import Text
from .explanations import plain

_STATES = {
    "TIMEOUT": ("preempted", Text("The job reached Slurm's time limit.", "任务达到了 Slurm 的时间上限。")),
    "PREEMPTED": ("preempted", Text("Slurm gave the nodes to another job.", "Slurm 把节点让给了其他作业。")),
    "NODE_FAIL": ("preempted", Text("Slurm lost a node of the job.", "任务的一个节点发生故障，已与 Slurm 失联。")),
    "BOOT_FAIL": ("preempted", Text("A node of the job did not boot.", "任务的一个节点未能启动。")),
    "OUT_OF_MEMORY": (
        "host_oom",
        Text("The job went over its memory limit in Slurm.", "任务超出了 Slurm 的内存限额。"),
    ),
    "CANCELLED": ("terminated", Text("Someone cancelled the job in Slurm.", "有人在 Slurm 中取消了该作业。")),
    "DEADLINE": ("terminated", Text("The job could not end by its deadline.", "任务无法在截止时间前结束。")),
}


def explain(record: dict[str, Any], vanished: Sequence[str], found: Diagnosis) -> Diagnosis:
    """`vanished` are the nodes on which Slurm did not end the job: they are silent, or ended it on our orders."""
    state = record["state"]
    if state == "REFUSED":
        said = quote("sbatch", None, record["error"])
        summary = Text(f"Slurm would not take the job: {said.text}", f"Slurm 拒绝了该作业：{said.text}")
        return plain("launch_config", "high", summary, evidence=(said,), advice=())
    evidence = (quote("Slurm", None, f"job {record.get('id')} ended as {state}"), *found.evidence[:2])
    if found.facts.get("status_lost") and state == "FAILED":
        summary = Text(
            "Slurm ended the job, and a node left no word. Is trainmedic's home on a disk that the nodes share?",
            "Slurm 已结束该作业，但有节点没有留下任何记录。trainmedic 的主目录是否位于各节点共享的磁盘上？",
        )
        return plain("unknown", "low", summary, evidence=evidence, advice=())
    if state not in _STATES or (state == "OUT_OF_MEMORY" and found.category in ("success", "host_oom")):
        return found
    category, summary = _STATES[state]
    if found.category == "divergence" and found.confidence == "high" and category != "terminated":
        return found  # going on from its newest checkpoint would be wrong
    failed = list(record.get("failed_nodes") or vanished) if state == "NODE_FAIL" else []
    return plain(
        category,
        "high",
        summary,
        rank=found.rank if category == "host_oom" else None,
        host=failed[0] if len(failed) == 1 else None,
        evidence=evidence,
        facts={"time_limit": state == "TIMEOUT", "failed_nodes": failed, "by_slurm": category == "preempted"},
        **({"advice": ()} if state == "NODE_FAIL" else {}),
    )
