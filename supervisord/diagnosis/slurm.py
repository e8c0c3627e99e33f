"""What the state in which Slurm ended a job adds to the verdict from its nodes."""

from collections.abc import Sequence

from ..model.attempt import SlurmJob
from ..model.cause import Cause, Confidence
from ..model.verdict import Diagnosis, Facts, quote
from ..text.formats import Text
from .explanations import plain

_STATES = {
    "TIMEOUT": (Cause.PREEMPTED, Text("The job reached Slurm's time limit.", "任务达到了 Slurm 的时间上限。")),
    "PREEMPTED": (Cause.PREEMPTED, Text("Slurm gave the nodes to another job.", "Slurm 把节点让给了其他作业。")),
    "NODE_FAIL": (Cause.PREEMPTED, Text("Slurm lost a node of the job.", "任务的一个节点发生故障，已与 Slurm 失联。")),
    "BOOT_FAIL": (Cause.PREEMPTED, Text("A node of the job did not boot.", "任务的一个节点未能启动。")),
    "OUT_OF_MEMORY": (
        Cause.HOST_OOM,
        Text("The job went over its memory limit in Slurm.", "任务超出了 Slurm 的内存限额。"),
    ),
    "CANCELLED": (Cause.TERMINATED, Text("Someone cancelled the job in Slurm.", "有人在 Slurm 中取消了该作业。")),
    "DEADLINE": (Cause.TERMINATED, Text("The job could not end by its deadline.", "任务无法在截止时间前结束。")),
}


def explain(job: SlurmJob, vanished: Sequence[str], found: Diagnosis) -> Diagnosis:
    """`vanished` are the nodes on which Slurm did not end the job: they are silent, or ended it on our orders."""
    state = job.state or ""
    if job.error is not None:
        said = quote("sbatch", None, job.error)
        summary = Text(f"Slurm would not take the job: {said.text}", f"Slurm 拒绝了该作业：{said.text}")
        return plain(Cause.LAUNCH_CONFIG, Confidence.HIGH, summary, evidence=(said,), advice=())
    evidence = (quote("Slurm", None, f"job {job.id} ended as {state}"), *found.evidence[:2])
    if found.facts.status_lost and state == "FAILED":
        summary = Text(
            "Slurm ended the job, and a node left no word. Is trainmedic's home on a disk that the nodes share?",
            "Slurm 已结束该作业，但有节点没有留下任何记录。trainmedic 的主目录是否位于各节点共享的磁盘上？",
        )
        return plain(Cause.UNKNOWN, Confidence.LOW, summary, evidence=evidence, advice=())
    if state not in _STATES or (state == "OUT_OF_MEMORY" and found.category in (Cause.SUCCESS, Cause.HOST_OOM)):
        return found
    category, summary = _STATES[state]
    if found.category == Cause.DIVERGENCE and found.confidence == Confidence.HIGH and category != Cause.TERMINATED:
        return found  # going on from its newest checkpoint would be wrong
    failed = list(job.failed_nodes or vanished) if state == "NODE_FAIL" else []
    return plain(
        category,
        Confidence.HIGH,
        summary,
        rank=found.rank if category == Cause.HOST_OOM else None,
        host=failed[0] if len(failed) == 1 else None,
        evidence=evidence,
        facts=Facts(time_limit=state == "TIMEOUT", failed_nodes=failed, by_slurm=category == Cause.PREEMPTED),
        advice=() if state == "NODE_FAIL" else None,
    )
