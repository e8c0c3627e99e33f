"""From stored rows to the values that the pure parts work with."""

import collections
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...home.paths import SHELL_FILE, Home
from ...model.attempt import Outcome
from ...model.checkpoint import Checkpoint
from ...model.job import Shell
from ...model.plan import Plan
from ...observe.shell_scripts import Command
from ...store.tables import Attempt, Job

MATCHES_FILE = "matches.json"  # what --checkpoints matched before the attempt
SCRIPTS_FILE = "scripts.json"  # those that the command named when the job began


def shell_of(home: Home, job_id: int) -> Shell:
    return Shell(**json.loads((home.job(job_id) / SHELL_FILE).read_bytes()))


def command_of(job_folder: Path, job: Job) -> Command:
    path = job_folder / SCRIPTS_FILE
    return Command(job.spec["command"], json.loads(path.read_bytes()) if path.exists() else {})


def checkpoints_of(attempts: Sequence[Attempt]) -> list[Checkpoint]:
    return [Checkpoint.from_json(row) for attempt in attempts for row in attempt.checkpoints or ()]


def past(job: Job) -> list[PastAttempt]:
    ended = [attempt for attempt in job.attempts if attempt.outcome]
    return [PastAttempt(Plan.from_json(a.plan), Outcome.from_json(a.outcome), checkpoints_of([a])) for a in ended]


def _spans(outcome: Outcome) -> Iterator[tuple[str | None, int, int, float]]:
    """Each run's id, first step, last step and seconds."""
    spans: list[tuple[str | None, int | None, int | None, float]]
    spans = [(run.id, run.first_step, run.last_step, run.seconds) for run in outcome.runs]
    for run, first, last, seconds in spans or [(None, outcome.first_step, outcome.last_step, outcome.training_seconds)]:
        if first is not None and last is not None:
            yield run, first, last, seconds


def time_spent(job: Job, running: Outcome | None, now: float) -> dict[str, float]:
    """From its first start. An attempt's training is kept for the share of its steps that no later one did again."""
    spent = dict.fromkeys(("kept", "redone", "starting", "waiting"), 0.0)
    redone_from: dict[str | None, float] = collections.defaultdict(lambda: math.inf)
    for attempt in reversed(job.attempts):
        outcome = Outcome.from_json(attempt.outcome) if attempt.outcome else running if attempt.started else None
        spans = list(_spans(outcome)) if outcome else []
        for run, first, last, seconds in spans:
            useful = max(min(last + 1, redone_from[run]) - first, 0) / max(last - first + 1, 1)
            spent["kept"] += seconds * useful
            spent["redone"] += seconds * (1 - useful)
            redone_from[run] = min(redone_from[run], first)
        if not spans and attempt.number > 1:
            start, run = attempt.plan["checkpoint"], attempt.plan.get("run")
            redone_from[run] = min(redone_from[run], (start["step"] or math.inf) + 1 if start else 0)
        spent["starting"] += max(outcome.seconds - sum(span[3] for span in spans), 0) if outcome else 0
    began = job.attempts[0].started if job.attempts else None
    return spent | {"waiting": max((job.ended or now) - began - sum(spent.values()), 0) if began else 0.0}


def goodput(job: Job, running: Outcome | None, now: float) -> float | None:
    outcomes = [*(Outcome.from_json(a.outcome) for a in job.attempts if a.outcome), *filter(None, [running])]
    spent = time_spent(job, running, now)
    has_steps = any(outcome.last_step is not None for outcome in outcomes)
    return spent["kept"] / sum(spent.values()) if has_steps and any(spent.values()) else None
