"""Our own reasons to stop a running job, and what each means once it has ended."""

import dataclasses
from typing import Any

from trainmedic.supervisord.diagnosis.attempt import of_divergence
from trainmedic.supervisord.diagnosis.model import Diagnosis, quote
from trainmedic.supervisord.diagnosis.phrasing import plain
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.text import Text
from trainmedic.supervisord.watch import divergence, stall
from trainmedic.supervisord.watch.observation import Observation
from trainmedic.supervisord.watch.rhythm import Rhythm

CANCEL, RESTART = "cancel", "restart"
PEER, NO_START = "peer", "no start"  # another node has failed; it could not be set up. Neither is a cause itself.
DIVERGENCE, HANG, NOT_RESUMED = "divergence", "hang", "launch_config"  # each is its diagnosis's category


def reason_to_stop(
    seen: Observation, rhythm: Rhythm, hang_timeout: float | None, must_read: Checkpoint | None
) -> dict[str, Any] | None:
    if divergence.while_running(seen):
        return {"reason": DIVERGENCE}
    if stall.is_hung(seen, rhythm, hang_timeout):
        found = stall.explain(seen, rhythm)
        return {"reason": HANG, **found._asdict(), "summary": dataclasses.asdict(found.summary)}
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
        steps = [f"rank {rank.number} last finished step {rank.last['step']}" for rank in seen.stepping[:4]]
        evidence = tuple(quote("probe", None, line) for line in stop.get("evidence") or steps)
        found = {"rank": stop.get("rank"), "host": stop.get("host"), "evidence": evidence}
        return plain(stop.get("category", HANG), "medium", Text(**stop.get("summary", {})), **found)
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
