"""The verdict on an attempt that we stopped ourselves."""

from ...exporters.protocol.runs import Proof
from ..model.attempt import Stop, StopReason
from ..model.cause import Cause, Confidence
from ..model.verdict import Diagnosis, quote
from ..observe import divergence
from ..observe.observation import Observation
from ..text.language import Text
from . import failed_resume
from .diverged import of_divergence
from .explanations import plain


def diagnose(stop: Stop, seen: Observation) -> Diagnosis | None:
    """None where the reason is no cause, such as a user's request."""
    if stop.reason == StopReason.DIVERGENCE:
        diverged = divergence.at_exit(seen, failed=True)
        return of_divergence(diverged, seen, None) if diverged else plain(Cause.DIVERGENCE, Confidence.MEDIUM)
    if stop.reason == StopReason.HANG:
        steps = [f"rank {rank.number} last finished step {rank.last.step}" for rank in seen.stepping[:4]]
        evidence = tuple(quote("probe", None, line) for line in stop.evidence or steps)
        summary = Text.from_languages(stop.summary)
        return plain(stop.category, Confidence.MEDIUM, summary, rank=stop.rank, host=stop.host, evidence=evidence)
    if stop.reason == StopReason.NOT_RESUMED:
        return failed_resume.of_refusal(stop.proof or Proof.NOT_RESUMED, stop.checkpoint)
    return None
