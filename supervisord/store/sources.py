"""Finding the job that saved the weights which another one begins with."""

from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session

from ...exporters.protocol.runs import Fingerprint
from ..model.attempt import PastAttempt
from ..model.checkpoint import Checkpoint
from .tables import Attempt

_NEWEST_JOBS = 500


def attempt_that_saved(
    session: Session, weights: Fingerprint, before_job: int
) -> tuple[int, int, PastAttempt, Checkpoint] | None:
    """Its job's id, its number, what it came to, and that checkpoint."""
    if not (telling := max((repr(value) for _, values in weights for value in values), key=len, default="")):
        return None
    query = select(Attempt).where(
        Attempt.job_id.between(before_job - _NEWEST_JOBS, before_job - 1),
        cast(Attempt.checkpoints, Text).contains(telling, autoescape=True),
    )
    for attempt in session.scalars(query.order_by(Attempt.job_id.desc(), Attempt.number.desc()).limit(8)):
        for each in attempt.checkpoints or ():
            if attempt.outcome and each.is_own and each.save and each.save.weights == weights:
                return attempt.job_id, attempt.number, PastAttempt(attempt.plan, attempt.outcome, []), each
    return None
