"""From stored rows to the values that the pure parts work with."""

import json
from collections.abc import Sequence

from trainmedic.supervisord.home import Home
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.recovery.plan import Plan
from trainmedic.supervisord.recovery.situation import Outcome, Past
from trainmedic.supervisord.spec import Shell
from trainmedic.supervisord.store.models import Attempt, Job

SHELL_FILE = "shell.json"


def shell_of(home: Home, job_id: int) -> Shell:
    return Shell(**json.loads((home.job(job_id) / SHELL_FILE).read_bytes()))


def checkpoints_of(attempts: Sequence[Attempt]) -> list[Checkpoint]:
    return [Checkpoint.from_json(row) for attempt in attempts for row in attempt.checkpoints or ()]


def past(job: Job) -> list[Past]:
    ended = [attempt for attempt in job.attempts if attempt.outcome]
    return [Past(Plan.from_json(a.plan), Outcome(**a.outcome or {}), checkpoints_of([a])) for a in ended]


def goodput(job: Job, running: Outcome | None, now: float) -> float | None:
    """Each attempt's training time counts for the share of its steps that no later attempt did again."""
    if not job.attempts or job.attempts[0].started is None:
        return None
    kept, redone_from, has_steps = 0.0, float("inf"), False
    for attempt in reversed(job.attempts):
        outcome = Outcome(**attempt.outcome) if attempt.outcome else running if attempt.started else None
        if outcome and outcome.first_step is not None and outcome.last_step is not None:
            steps, has_steps = outcome.last_step - outcome.first_step + 1, True
            useful = min(outcome.last_step + 1, redone_from) - outcome.first_step
            kept += outcome.training_seconds * max(useful, 0) / max(steps, 1)
            redone_from = min(redone_from, outcome.first_step)
        elif attempt.number > 1:
            start = attempt.plan["checkpoint"]
            redone_from = min(redone_from, (start["step"] or redone_from) + 1 if start else 0)
    wall = (job.ended or now) - job.attempts[0].started
    return min(kept / wall, 1.0) if has_steps and wall > 0 else None
