"""Moving a stored job from one state to the next."""

import dataclasses
import time

from ..model import lifecycle
from ..model.decision import Decision
from ..model.lifecycle import Event
from .tables import Attempt, Job


def advance(job: Job, event: Event, decision: Decision | None = None) -> None:
    was_at_rest, job.state = job.state in lifecycle.AT_REST, lifecycle.after(job.state, event)
    job.ended = time.time() if job.state in lifecycle.ENDED else None
    if event == Event.START:
        return
    waiting = [attempt for attempt in job.attempts if attempt.started is None]  # it is replaced or dropped
    if decision and decision.plan:
        if not waiting:
            job.attempts.append(Attempt(number=len(job.attempts) + 1))
        # Others may have its devices by now.
        job.attempts[-1].plan = dataclasses.replace(decision.plan, gpus=[]) if was_at_rest else decision.plan
        job.attempts[-1].not_before = time.time() + decision.delay
        job.note = job.cleaned = None
    elif waiting:
        job.attempts.remove(waiting[0])
