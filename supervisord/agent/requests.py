"""What users ask of the agent: submit, cancel and restart."""

import contextlib
import os
import time
from typing import Any

from sqlalchemy import select

from ..api import job_views
from ..checkpoints import custody
from ..executors import factory, local, rendezvous
from ..executors.base import UnreachableError
from ..model import lifecycle
from ..model.attempt import Outcome
from ..model.errors import UserError
from ..model.job import JobSpec, Shell
from ..model.lifecycle import JobState
from ..model.plan import Plan
from ..recovery import policy, resume
from ..recovery.situation import CannotError
from ..store.database import find_job
from ..store.tables import Job
from ..text.formats import Text
from ..watch import stops
from .attempts import attempt_end, history, read_situation
from .attempts.move_journal import Journal
from .attempts.supervisor import Supervisor
from .context import Context
from .queue import admission, new_jobs, preflight


class Requests:
    def __init__(self, context: Context, supervisor: Supervisor) -> None:
        self._context, self._supervisor = context, supervisor

    def submit(self, key: str, spec: JobSpec, shell: Shell) -> tuple[int, list[Text]]:
        """The job's id, and warnings."""
        context, devices = self._context, self._supervisor.devices()
        with context.database.transaction() as session:
            if job := session.scalars(select(Job).where(Job.key == key)).first():
                return job.id, []
        admission.refuse_the_impossible(spec, shell, devices)
        if not spec.is_local and not spec.script:
            rendezvous.check(spec.command, spec.runners)
        with contextlib.closing(factory.for_job(context.home, context.config, key, spec, shell)) as executor:
            try:
                warnings = [*executor.check(), *(preflight.warnings(spec, shell, devices) if spec.is_local else ())]
            except UnreachableError as error:
                raise UserError(f"Cannot reach {error}. `ssh HOST python3 -V` must work with no prompt.") from None
        with context.database.transaction() as session:
            job = new_jobs.create(context.home, session, key, spec, shell, time.time())
        self._supervisor.proceed(job.id)
        return job.id, warnings

    def cancel(self, reference: str, force: bool = False) -> int:
        job_id = self._supervisor.load(reference).id
        with self._supervisor.lock(job_id):
            with self._context.database.transaction() as session:
                job = find_job(session, job_id)
                job.repeats = job.repeats and job.state != JobState.QUEUED
                if job.state in (JobState.QUEUED, JobState.RESTARTING):
                    attempt_end.advance(job, "cancel")
                successor, count = new_jobs.hand_on(self._context.home, session, job), len(job.attempts)
            if job.state == JobState.CANCELLED:
                local.stand_down(self._context.home.attempt(job_id, count + 1))
            if job.state == JobState.RUNNING:
                self._supervisor.stop(job_id, {"reason": stops.CANCEL, "force": force})
        for changed in filter(None, (job, successor)):
            self._context.later(0, self._supervisor.proceed, changed.id)
        return job_id

    def unschedule(self, reference: str) -> int:
        """A run that has begun goes on."""
        with self._context.database.transaction() as session:
            job = find_job(session, reference)
            if job.spec.get("cron") and not job.repeats:  # an earlier run's id names the schedule too
                later = session.scalars(select(Job).where(Job.repeats.is_(True), Job.name == job.name).order_by(Job.id))
                job = next((other for other in later if other.spec["cron"] == job.spec["cron"]), job)
            if not job_views.is_scheduled(job):
                raise UserError(f"Job {job.id} has no schedule. `trainmedic schedules` lists those that do.")
            job.repeats = False
        with self._supervisor.lock(job.id):
            return self.cancel(str(job.id)) if self._supervisor.load(job.id).state == JobState.QUEUED else job.id

    def undo(self, reference: str) -> dict[str, Any]:
        supervisor = self._supervisor
        with supervisor.lock(job_id := supervisor.load(reference).id):
            job = supervisor.load(job_id)
            if job.state not in lifecycle.ENDED:
                raise UserError(f"Job {job.id} is {job.state}, and needs its files as they are. Cancel it first.")
            try:
                with contextlib.closing(supervisor.new_executor(job)) as executor:
                    moves = Journal(self._context.home, job, executor).undo()
            except OSError as error:
                raise UserError(f"Not every file is back: {error}. Mend that, and run `undo` again.") from None
        away = {move.source: move.target for move in moves if custody.ASIDE not in move.source.split("/")}
        back = [move.target for move in moves if move.source not in away]
        return {"restored": list(dict.fromkeys(back)), "set_aside": away}

    def restart(self, reference: str, lr_scale: float | None, from_scratch: bool, changes: dict[str, Any]) -> int:
        """`changes` replace options of the job. Nothing is changed or stopped if the restart would do harm."""
        supervisor = self._supervisor
        job_id = supervisor.load(reference).id
        with supervisor.lock(job_id):
            job = supervisor.load(job_id)
            job.spec = {**job.spec, **changes}
            if not os.path.isdir(job.spec["cwd"]):
                raise UserError(f"The job's directory {job.spec['cwd']} is gone. Restore it, or submit the job anew.")
            attempts, is_running = history.past(job), job.state == JobState.RUNNING
            if is_running and (following := supervisor.following.get(job_id)):
                attempts.append(PastAttempt(following.plan, following.outcome(time.time()), following.checkpoints()))
            attempts = attempts or [PastAttempt(Plan(), Outcome(), [])]
            situation = read_situation.situation(self._context, job, supervisor.executor(job), attempts, [])
            try:
                decision = None if is_running else policy.by_hand(situation, lr_scale, from_scratch)
                if not from_scratch:
                    resume.check_possible(situation)
            except CannotError as error:
                raise UserError(f"Not restarted. {error} `restart` takes these options, and --from-scratch.") from None
            with self._context.database.transaction() as session:
                stored = find_job(session, job_id)
                stored.spec = job.spec
                if decision:
                    attempt_end.advance(stored, "restart", decision)
            if is_running:
                supervisor.stop(job_id, {"reason": stops.RESTART, "lr_scale": lr_scale, "from_scratch": from_scratch})
        supervisor.proceed(job_id)
        return job_id
