"""Our own reasons to stop a running job, and what each means once it has ended."""

from typing import Any

from trainmedic.supervisord.diagnosis.attempt import of_divergence
from trainmedic.supervisord.diagnosis.model import Diagnosis, quote
from trainmedic.supervisord.diagnosis.phrasing import plain
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.text import Text, duration
from trainmedic.supervisord.watch import divergence
from trainmedic.supervisord.watch.observation import Observation

CANCEL, RESTART = "cancel", "restart"
DIVERGENCE, HANG, NOT_RESUMED = "divergence", "hang", "launch_config"  # each is its diagnosis's category


def reason_to_stop(
    seen: Observation, quiet_seconds: float, hang_timeout: float | None, must_read: Checkpoint | None
) -> dict[str, Any] | None:
    if divergence.while_running(seen):
        return {"reason": DIVERGENCE}
    if hang_timeout and quiet_seconds > hang_timeout:
        return {"reason": HANG, "seconds": quiet_seconds}
    # One rank may read it for all, so every rank must say that it did not.
    unread = sum(rank.skipped_resume for rank in list(seen.ranks.values())) == seen.world_size > 0
    if must_read and unread and "resume" not in seen.applied and "checkpoints" not in seen.faults:
        return {"reason": NOT_RESUMED, "checkpoint": must_read.path}
    return None


def diagnosis_of(stop: dict[str, Any], seen: Observation) -> Diagnosis | None:
    if stop["reason"] == DIVERGENCE:
        diverged = divergence.at_exit(seen, failed=True)
        return of_divergence(diverged, seen, None) if diverged else plain("divergence", "medium")
    if stop["reason"] == HANG:
        quiet = duration(stop["seconds"])
        summary = Text(
            f"The job made no progress for {quiet}, which is longer than --hang-timeout.",
            f"任务已有 {quiet} 没有进展，超过了 --hang-timeout。",
        )
        steps = [quote("probe", None, f"rank {r.number} last finished step {r.last['step']}") for r in seen.stepping]
        return plain("hang", "medium", summary, evidence=tuple(steps[:4]))
    if stop["reason"] == NOT_RESUMED:
        summary = Text(
            f"The script began to train without reading {stop['checkpoint']}, so it was stopped before it "
            "could overwrite its checkpoints.",
            f"脚本没有读取 {stop['checkpoint']} 就开始了训练，为避免覆盖检查点已将其停止。",
        )
        advice = Text(
            "Give the arguments that make it resume: trainmedic restart JOB --resume-with '...'",
            "请提供正确的续训参数：trainmedic restart JOB --resume-with '...'",
        )
        return plain("launch_config", "high", summary, advice=(advice,))
    return None
