"""The verdict on a supervised attempt: its log, with what the runner and the probe saw."""

import dataclasses
import re
import signal
from collections.abc import Sequence
from typing import Any

from ..model.run import Run, RunState
from ..model.verdict import Diagnosis, Evidence, Source, quote
from ..observe import divergence
from ..observe.observation import Observation
from ..observe.rank import Record
from ..text.formats import Text, join
from ..text.masking import mask
from ..watch import peers
from . import explanations, ranks, slurm, verdict
from .catalog import Signature
from .explanations import plain
from .launchers import signal_of

_WAITING = ("comm_error", "collective_timeout")
_NAN_BRINGS = ("unknown", "cuda_error", "native_crash", "comm_error")
_SHELL_SAYS = re.compile(r"^Killed$|: +\d+ (?:Killed|已杀死)|Signal 9 \(SIGKILL\)")


def is_sudden(code: int | None) -> bool:
    """Whether a signal ended it, other than the abort with which a rank gives up waiting."""
    return signal_of(code) != signal.SIGABRT and bool(explanations.category_of_signal(signal_of(code)))


def diagnose(
    logs: Sequence[Source], ending: dict[str, Any], seen: Observation, extra: Sequence[Signature] = ()
) -> Diagnosis:
    """For an attempt that ended by itself. `ending` is the last entry of the runner whose node failed first."""
    found = _of_nodes(logs, ending, seen, extra)
    return slurm.explain(ending["slurm"], ending["vanished"], found) if "slurm" in ending else found


def _of_nodes(
    logs: Sequence[Source], ending: dict[str, Any], seen: Observation, extra: Sequence[Signature]
) -> Diagnosis:
    if ending.get("error"):
        evidence = (quote("runner", None, ending["error"]),)
        summary = Text(f"The command could not be started: {evidence[0].text}", f"命令无法启动：{evidence[0].text}")
        return plain("launch_config", "high", summary, evidence=evidence)
    if ending.get("lost") == "reboot":
        summary = Text("The machine was restarted while the job ran.", "任务运行期间机器重启了。")
        return plain("killed", "high", summary, advice=(), host=ending.get("host"), facts={"reboot": True})
    code = ending["code"]
    found = verdict.diagnose(logs, code, extra, trust_progress=not seen.has_probe_steps, trust_clocks=False)
    found = _with_exits(found, code, seen, extra)
    if len(logs) > 1 and is_sudden(code) and found.category in (*_WAITING, "rendezvous"):
        theirs = [rank.number for rank in seen.ranks.values() if rank.hello.get("host") == ending["host"]]
        said = (quote(ending["host"], None, f"exit status {code}"), *found.evidence[:1])
        found = explanations.of_signal(
            signal_of(code) or 0, theirs[0] if len(theirs) == 1 else None, said, ending["host"]
        )
    if code == 0 and found.category != "divergence" and _all_ended_well(seen):
        found = plain("success", "high")  # whatever the wrapper's earlier tries printed
    if code is None and not found.evidence:
        found = _without_status(seen)
    if code == 0 and len(runs := seen.runs.all()) > 1 and (among := _among_several(found, runs, logs, seen)):
        return among
    is_meant = found.category == "terminated" and found.rank is None  # someone saw it diverge, perhaps
    if not is_meant and (diverged := divergence.at_exit(seen, failed=found.category != "success")):
        has_nan = diverged.bad_step is not None
        explained = (*_NAN_BRINGS, "divergence", *(("user_error", "collective_mismatch") if has_nan else ()))
        by_own_signal = found.category in ("killed", "terminated") and found.rank is not None and has_nan
        if diverged.certain or found.category in explained or by_own_signal:
            return of_divergence(diverged, seen, found)
    return _with_oom_killer(found, ending, seen) if found.category == "killed" else found


def _among_several(found: Diagnosis, runs: list[Run], logs: Sequence[Source], seen: Observation) -> Diagnosis | None:
    """A command that ended well may have gone on past a run that was killed, or past a trial that diverged."""
    silent = [run for run in runs if run.state == RunState.UNFINISHED and not run.has_diverged]
    said = (quote(log.name, number, line) for log in logs for number, line in log.lines if _SHELL_SAYS.search(line))
    if silent and (evidence := next(said, None)):
        summary = Text(
            f"The run `{mask(silent[0].name)}` was killed at step {silent[0].last_step}, "
            "and the command went on without it.",
            f"训练 `{mask(silent[0].name)}` 在第 {silent[0].last_step} 步被强制结束，命令跳过它继续执行了。",
        )
        return plain("killed", "medium", summary, evidence=(evidence,), facts={"run": silent[0].id})
    has_diverged = found.category == "divergence" or divergence.at_exit(seen, failed=found.category != "success")
    is_over = runs[-1].is_one_of_several or (found.category == "divergence" and not divergence.at_exit(seen, True))
    return plain("success", "high") if has_diverged and is_over else None


def _describe(record: Record) -> Evidence:
    names = (("loss", "loss"), ("grad_norm", "gradient norm"), ("lr", "learning rate"))
    numbers = ", ".join(f"{label} {record[name]:.4g}" for name, label in names if name in record)
    if "type" not in record:
        return quote("output", None, numbers if record["step"] is None else f"step {record['step']}: {numbers}")
    return quote("probe", None, f"rank {record['rank']}, step {record['step']}: {numbers}")


def of_divergence(diverged: divergence.Divergence, seen: Observation, aftermath: Diagnosis | None) -> Diagnosis:
    rank, bad, (safe, _) = diverged.rank, diverged.bad_step, divergence.last_safe(seen)
    if bad is not None and diverged.sudden:
        summary = Text(
            f"The loss or its gradient became NaN or infinite at step {bad}, with no climb before it.",
            f"损失或梯度在第 {bad} 步突然变为 NaN 或无穷大。",
        )
    else:
        since = (
            Text(f"after step {safe:.0f}", f"在第 {safe:.0f} 步之后")
            if safe >= 0
            else Text("from the start", "从一开始就")
        )
        end = Text(f"the loss was NaN or infinite at step {bad}", f"第 {bad} 步损失变为 NaN 或无穷大")
        if bad is None:
            end = Text(f"was still blowing up at step {rank.last['step']}", f"到第 {rank.last['step']} 步仍在发散")
        summary = Text(
            f"The gradient norm climbed {since.en}, and {end.en}.", f"梯度范数{since.zh}持续上升，{end.zh}。"
        )
    records = [record for record in (rank.last_calm or rank.first, rank.last_finite, rank.last) if record]
    evidence = [*dict.fromkeys(map(_describe, records)), *(aftermath.evidence[:1] if aftermath else ())]
    if outlier := peers.outlier(seen):
        number = outlier[0].number
        whose = Text(
            f"Rank {number}'s own gradient was far above the others'.", f"Rank {number} 自身的梯度远大于其他 rank。"
        )
        advice = Text(
            f"Look at rank {number}'s data and device, not at the learning rate.",
            f"请检查 rank {number} 的数据和设备，而不是学习率。",
        )
        fields = {
            "rank": number,
            "advice": (advice,),
            "evidence": tuple(evidence),
            "facts": {"bad_step": bad, "outlier": True},
        }
        return plain("divergence", "high", join([summary, whose]), **fields)
    return plain(
        "divergence",
        "high" if bad is not None or diverged.certain else "medium",
        summary,
        evidence=tuple(evidence),
        knock_on=aftermath.knock_on if aftermath else Text(),
        facts={"bad_step": bad, "sudden": diverged.sudden},
    )


def _with_exits(found: Diagnosis, code: int | None, seen: Observation, extra: Sequence[Signature]) -> Diagnosis:
    """The probe knows which rank failed first and why, even where the log does not."""
    failures = [record for record in seen.exits if record["code"]]
    if not failures or (code == 0 and found.category == "success" and not any(f.get("uncaught") for f in failures)):
        return found
    told = [(record, _of_exit(record, extra)) for record in failures[:64]]
    own = [(record, said) for record, said in told if said.category not in (*_WAITING, "rendezvous")]
    if not own:
        return _with_silent_rank(found if found.category not in ("success", "unknown") else told[0][1], seen)
    record, said = own[0]
    guessed = not found.signature and found.category in ("gpu_count_mismatch", "collective_mismatch")
    came_first = found.category in _WAITING and told[0][0] is record
    if found.category in ("success", "unknown") or came_first or guessed:
        evidence = (*said.evidence, *found.evidence[:1])
        return dataclasses.replace(said, evidence=evidence, knock_on=found.knock_on)
    alone = sum(other.category == said.category for _, other in own) == 1
    if said.category == found.category and found.rank is None and alone and said.rank is not None:
        return dataclasses.replace(found, rank=said.rank, summary=explanations.on_rank(said.rank, found.summary))
    return found


def _of_exit(record: Record, extra: Sequence[Signature]) -> Diagnosis:
    rank, where = record["rank"], record.get("where", "?")
    if record.get("error"):
        lines = [(1, f"[rank{rank}]: {text}") for text in record["error"].splitlines()]
        said = verdict.diagnose([Source("probe", lines)], 1, extra)
        if not said.signature and said.category == "unknown":  # an exception with an unusual name
            said = plain("user_error", "medium", Text(f"Rank {rank}: {said.evidence[-1].text}"), rank=rank)
        evidence = quote("probe", None, f"rank {rank} at {where}: {record['error']}")
        return dataclasses.replace(said, evidence=(evidence,))
    evidence = quote("probe", None, f"rank {rank} exited with status {record['code']} at {where}")
    summary = Text(
        f"Rank {rank} failed first: it exited with status {record['code']} at {where}, after step "
        f"{record['step']}, and raised no exception.",
        f"Rank {rank} 最先失败：第 {record['step']} 步后在 {where} 以状态码 {record['code']} 退出，没有抛出异常。",
    )
    advice = Text(f"Look at the condition that leads to {where}.", f"请检查导致执行到 {where} 的条件。")
    return plain("unknown", "medium", summary, rank=rank, evidence=(evidence,), advice=(advice,))


def _with_silent_rank(found: Diagnosis, seen: Observation) -> Diagnosis:
    if found.category not in _WAITING:
        return found
    first = seen.exits[0]
    if not first["code"] and first["step"] <= (seen.step or 0) and found.category == "comm_error":
        early = ranks.left_early(first["rank"], first["step"], "medium")
        return plain(early.category, "medium", early.summary, rank=early.rank, evidence=found.evidence)
    silent = [rank.number for rank in seen.ranks.values() if not rank.exit]
    if found.category == "collective_timeout" and found.rank is None and len(silent) == 1:
        late = ranks.late(silent[0], "medium", set(seen.ranks) - set(silent))
        return dataclasses.replace(found, rank=late.rank, summary=late.summary)
    return found


def _all_ended_well(seen: Observation) -> bool:
    ended = [rank for rank in seen.ranks.values() if rank.exit and not rank.exit["code"]]
    return len(ended) == seen.world_size > 0


def _without_status(seen: Observation) -> Diagnosis:
    if _all_ended_well(seen):
        return plain("success", "medium")
    summary = Text(
        "The job's runner was killed, so its exit status is lost, and its output shows no failure.",
        "任务的 runner 被强制结束，退出状态已丢失，输出中也没有失败信息。",
    )
    return plain("unknown", "low", summary, advice=(), facts={"status_lost": True})


def _with_oom_killer(found: Diagnosis, ending: dict[str, Any], seen: Observation) -> Diagnosis:
    pids = {str(rank.pid) for rank in seen.ranks.values()}
    pids.update(pid for evidence in found.evidence for pid in re.findall(r"pid:? (\d+)", evidence.text))
    pids.add(str(ending.get("pid")))
    ours = [line for line in ending.get("kernel", ()) if pids & set(re.findall(r"Killed process (\d+)", line))]
    if ours:
        confidence, evidence = "high", quote("kernel log", None, ours[0])
    elif ending.get("oom_kills", 0) > 0 and not ending.get("kernel"):  # else the kernel names a stranger
        confidence, evidence = "medium", quote("cgroup", None, f"oom_kill rose by {ending['oom_kills']}")
    else:
        return found
    summary = Text("The kernel killed it for want of memory.", "内核的 OOM killer 因内存不足结束了进程。")
    evidences = (evidence, *found.evidence)
    return plain("host_oom", confidence, explanations.on_rank(found.rank, summary), rank=found.rank, evidence=evidences)
