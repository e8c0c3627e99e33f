"""From stored rows to the values that the pure parts work with."""

import json
from collections.abc import Sequence

from trainmedic.supervisord.home import SHELL_FILE, Home
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.recovery.plan import Plan
from trainmedic.supervisord.recovery.situation import Outcome, Past
from trainmedic.supervisord.spec import Shell
from trainmedic.supervisord.store.models import Attempt, Job

MATCHES_FILE = "matches.json"  # what --checkpoints matched before the attempt


def shell_of(home: Home, job_id: int) -> Shell:
    return Shell(**json.loads((home.job(job_id) / SHELL_FILE).read_bytes()))


def checkpoints_of(attempts: Sequence[Attempt]) -> list[Checkpoint]:
    return [Checkpoint.from_json(row) for attempt in attempts for row in attempt.checkpoints or ()]


def past(job: Job) -> list[Past]:
    ended = [attempt for attempt in job.attempts if attempt.outcome]
    return [Past(Plan.from_json(a.plan), Outcome(**a.outcome or {}), checkpoints_of([a])) for a in ended]


def time_spent(job: Job, running: Outcome | None, now: float) -> dict[str, float]:
    """From its first start. An attempt's training is kept for the share of its steps that no later one did again."""
    spent, redone_from = dict.fromkeys(("kept", "redone", "starting", "waiting"), 0.0), float("inf")
    for attempt in reversed(job.attempts):
        outcome = Outcome(**attempt.outcome) if attempt.outcome else running if attempt.started else None
        if outcome and outcome.first_step is not None and outcome.last_step is not None:
            steps = outcome.last_step - outcome.first_step + 1
            useful = max(min(outcome.last_step + 1, redone_from) - outcome.first_step, 0) / max(steps, 1)
            spent["kept"] += outcome.training_seconds * useful
            spent["redone"] += outcome.training_seconds * (1 - useful)
            redone_from = min(redone_from, outcome.first_step)
        elif attempt.number > 1:
            start = attempt.plan["checkpoint"]
            redone_from = min(redone_from, (start["step"] or redone_from) + 1 if start else 0)
        spent["starting"] += max(outcome.seconds - outcome.training_seconds, 0) if outcome else 0
    began = job.attempts[0].started if job.attempts else None
    return spent | {"waiting": max((job.ended or now) - began - sum(spent.values()), 0) if began else 0.0}


def goodput(job: Job, running: Outcome | None, now: float) -> float | None:
    outcomes = [*(Outcome(**a.outcome) for a in job.attempts if a.outcome), *filter(None, [running])]
    spent = time_spent(job, running, now)
    has_steps = any(outcome.last_step is not None for outcome in outcomes)
    return spent["kept"] / sum(spent.values()) if has_steps and any(spent.values()) else None
