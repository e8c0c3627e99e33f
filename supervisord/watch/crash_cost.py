"""Warning of a job that has much to lose."""

from ..model.finding import Finding, FindingKind
from ..model.resumption import Outlook
from ..text.sentences import resume_method as say

_NO_CHECKPOINT_SECONDS = 3600.0
_RARE_SECONDS = 2 * 3600.0
_NEARLY_DONE_SECONDS = 600.0


def find(
    trained: float, unsaved: float, saved_step: int | None, seconds_left: float | None, outlook: Outlook | None
) -> Finding | None:
    """`trained` are this attempt's seconds of training, and `unsaved` those since its last checkpoint."""
    if seconds_left is not None and seconds_left < _NEARLY_DONE_SECONDS:
        return None
    if saved_step is None and trained >= _NO_CHECKPOINT_SECONDS:
        return Finding("no checkpoint", FindingKind.NO_CHECKPOINT, say.NO_CHECKPOINT(seconds=trained), alerts=True)
    if outlook and not outlook.would_resume and trained >= _NO_CHECKPOINT_SECONDS:
        return Finding("cannot resume", FindingKind.CANNOT_RESUME, outlook.summary, alerts=True)
    if unsaved >= _RARE_SECONDS:
        summary = say.RARE_CHECKPOINTS(step=saved_step, seconds=unsaved)
        return Finding("rare checkpoints", FindingKind.RARE_CHECKPOINTS, summary, alerts=True)
    return None
