"""What users ask of the agent: submit, cancel and restart."""

import dataclasses
import json
import os
import shutil
import time
from typing import Any

from sqlalchemy import select

from trainmedic.supervisord import lifecycle
from trainmedic.supervisord.agent import conclusion, history, survey
from trainmedic.supervisord.agent.context import Context
from trainmedic.supervisord.agent.supervisor import Supervisor
from trainmedic.supervisord.errors import UserError
from trainmedic.supervisord.executors import local
from trainmedic.supervisord.home import write_private
from trainmedic.supervisord.recovery import policy, resume
from trainmedic.supervisord.recovery.plan import Plan
from trainmedic.supervisord.recovery.situation import CannotError, Outcome, Past
from trainmedic.supervisord.spec import JobSpec, Shell
from trainmedic.supervisord.store.database import find_job
from trainmedic.supervisord.store.models import Attempt, Job
from trainmedic.supervisord.watch import stops


class Requests:
    def __init__(self, context: Context, supervisor: Supervisor) -> None:
        self._context, self._supervisor = context, supervisor

    def submit(self, key: str, spec: JobSpec, shell: Shell) -> int:
        with self._context.database.transaction() as session:
            if job := session.scalars(select(Job).where(Job.key == key)).first():
                return job.id
            job = Job(key=key, name=spec.name, state=lifecycle.QUEUED, spec=spec.to_json(), submitted=time.time())
            job.attempts.append(Attempt(number=1, plan=Plan().to_json(), not_before=0))
            session.add(job)
            session.flush()
            folder = self._context.home.job(job.id)
            if folder.exists():  # from a database that was replaced; a job in it may still be writing
                shutil.move(folder, folder.with_name(f"{job.id}.before-{key[:8]}"))
            folder.mkdir(parents=True)
            write_private(folder / history.SHELL_FILE, json.dumps(dataclasses.asdict(shell)).encode())
        self._supervisor.proceed(job.id)
        return job.id

    def cancel(self, reference: str) -> int:
        job_id = self._supervisor.load(reference).id
        with self._supervisor.lock(job_id):
            with self._context.database.transaction() as session:
                job = find_job(session, job_id)
                attempts = job.attempts
                if job.state in (lifecycle.QUEUED, lifecycle.RESTARTING):
                    conclusion.advance(job, "cancel")
            if job.state == lifecycle.CANCELLED:
                local.stand_down(self._context.home.attempt(job_id, len(attempts) + 1))
            if job.state == lifecycle.RUNNING:
                self._supervisor.stop(job_id, {"reason": stops.CANCEL})
        return job_id

    def restart(self, reference: str, lr_scale: float | None, from_scratch: bool, changes: dict[str, Any]) -> int:
        """`changes` replace options of the job. Nothing is changed or stopped if the restart would do harm."""
        supervisor = self._supervisor
        job_id = supervisor.load(reference).id
        with supervisor.lock(job_id):
            job = supervisor.load(job_id)
            job.spec = {**job.spec, **changes}
            if not os.path.isdir(job.spec["cwd"]):
                raise UserError(f"The job's directory {job.spec['cwd']} is gone. Restore it, or submit the job anew.")
            attempts, is_running = history.past(job), job.state == lifecycle.RUNNING
            if is_running and (following := supervisor.following.get(job_id)):
                attempts.append(Past(following.plan, following.outcome(time.time()), following.checkpoints()))
            situation = survey.situation(self._context, job, attempts or [Past(Plan(), Outcome(), [])], [])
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
                    conclusion.advance(stored, "restart", decision)
            if is_running:
                supervisor.stop(job_id, {"reason": stops.RESTART, "lr_scale": lr_scale, "from_scratch": from_scratch})
        supervisor.proceed(job_id)
        return job_id
