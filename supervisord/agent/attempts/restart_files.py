"""Getting the job's files ready for a restart: the rollback, and backups of what the restart may replace."""

import math
import time

from ...checkpoints import backups, inspect, rollback
from ...executors.base import Executor
from ...home.paths import Home
from ...model.attempt import PastAttempt
from ...model.cause import Cause
from ...model.checkpoint import CheckpointHealth
from ...model.run import RunState
from ...recovery import lineage
from ...store.tables import Job
from .move_journal import MoveJournal, Purpose

_NEWEST_HELD = 64


def arrange(home: Home, job: Job, executor: Executor, journal: MoveJournal) -> None:
    if len(job.attempts) < 2:
        return
    attempt, spec, past = job.attempts[-1], job.spec, job.past
    plan, label = attempt.plan, f"job-{job.id}-attempt-{attempt.number - 1}"
    began, ended = job.attempts[0].started or job.submitted, job.attempts[-2].ended or time.time()
    line = lineage.line(past, plan.run)
    opened, run_began = _written_by_run(past[-1], plan.run)
    request = rollback.Rollback(line, plan.checkpoint, plan.set_aside, began, ended, spec.cwd, label, opened, run_began)
    journal.carry_out(Purpose.ROLLBACK, attempt.number, rollback.moves_for, request)

    search = backups.Search([], [], [], began, str(home.state), spec.cwd, label)
    run, is_rollback = lineage.failed(past), plan.by_hand or past[-1].outcome.category == Cause.DIVERGENCE
    had_finished = run is not None and run.state == RunState.FINISHED and not is_rollback
    is_resumed = plan.checkpoint is not None and plan.checkpoint.is_own and not had_finished
    own = [f.path for c in line[-_NEWEST_HELD:] if c.health != CheckpointHealth.PARTIAL for f in c.files if f.is_part]
    if is_resumed and (spec.keep_checkpoints or plan.is_guess):
        is_seen_by_probe = plan.checkpoint is not None and plan.checkpoint.step is not None
        request_own = search._replace(linked=own) if is_seen_by_probe else search._replace(named=own)
        journal.carry_out(Purpose.UNTIL_PROVEN, attempt.number, backups.moves_for, request_own)
    has_others = bool(lineage.others(past, plan.run))
    if not is_resumed or has_others or plan.is_guess:
        words = [*spec.command, *(word for each in past for run in each.outcome.runs for word in run.arguments)]
        named = [path for each in past for path in each.outcome.written]
        named += [file.path for each in past for c in each.checkpoints if c.is_own for file in c.files]
        folders = executor.on_disk(inspect.folders_named, words, spec.cwd)
        search = search._replace(named=named, folders=folders, leaving=own if is_resumed else [])
        purpose = Purpose.UNTIL_PROVEN if is_resumed and not has_others else Purpose.BACKUP
        journal.carry_out(purpose, attempt.number, backups.moves_for, search)


def _written_by_run(past: PastAttempt, run: str | None) -> tuple[list[str], float]:
    """What it may have written in that attempt, and since when. Unknown where runs trained at once."""
    began = [each.started for each in past.outcome.runs if each.id == run and not each.is_concurrent]
    of_others = {file.path for checkpoint in past.checkpoints if checkpoint.run != run for file in checkpoint.files}
    return [path for path in past.outcome.written if path not in of_others], min(began, default=math.inf)
