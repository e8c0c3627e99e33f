"""Our own reasons to stop a running job, and what each means once it has ended."""

import dataclasses
from typing import Any

from ...exporters.protocol.runs import Proof
from ..diagnosis import failed_resume
from ..diagnosis.attempt import of_divergence
from ..diagnosis.explanations import plain
from ..model.verdict import Diagnosis, quote
from ..observe import divergence
from ..observe.observation import Observation
from ..observe.saved_files import Checkpoint
from ..observe.stall_clock import Rhythm
from ..text.formats import Text
from . import stall

CANCEL, RESTART = "cancel", "restart"
PEER, NO_START = "peer", "no start"  # another node has failed; it could not be set up. Neither is a cause itself.
DIVERGENCE, HANG, NOT_RESUMED = "divergence", "hang", "launch_config"  # each is its diagnosis's category


def reason_to_stop(
    seen: Observation, rhythm: Rhythm, hang_timeout: float | None, checkpoint: Checkpoint | None, was_told: bool
) -> dict[str, Any] | None:
    if refusal := refusal_of(seen, checkpoint):
        return refusal
    if (diverged := divergence.while_running(seen)) and not is_trial(seen, diverged.rank.last.get("run")):
        return {"reason": DIVERGENCE}
    if stall.is_hung(seen, rhythm, hang_timeout):
        found = stall.explain(seen, rhythm)
        return {"reason": HANG, **found._asdict(), "summary": dataclasses.asdict(found.summary)}
    # From a probe that takes no fingerprints. One rank may read it for all, so every rank must say that it did not.
    unread = sum(rank.skipped_resume for rank in list(seen.ranks.values())) == seen.world_size > 0
    must_read = was_told and "resume" not in seen.applied and "checkpoints" not in seen.faults
    if checkpoint and checkpoint.step is not None and must_read and unread:
        return {"reason": NOT_RESUMED, "checkpoint": checkpoint.path}
    return None


def is_trial(seen: Observation, run: str | None) -> bool:
    """Its program may go on to another run, which a stop would prevent."""
    return any(each.id == run and each.is_one_of_several for each in seen.runs.all())


def refusal_of(seen: Observation, checkpoint: Checkpoint | None) -> dict[str, Any] | None:
    """The probe holds a process that has not resumed, and waits to be stopped."""
    proof = next((proof for proof in list(seen.runs.proofs.values()) if proof.is_refusal), None)
    path = checkpoint.path if checkpoint else ""
    return {"reason": NOT_RESUMED, "checkpoint": path, "proof": proof} if proof else None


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
        return failed_resume.of_refusal(Proof(stop.get("proof", Proof.NOT_RESUMED)), stop["checkpoint"])
    return None
