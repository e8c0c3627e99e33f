"""What is settled once an attempt has been committed."""

import time
from dataclasses import dataclass
from pathlib import Path

from ...executors.base import Executor
from ...home.paths import Home
from ...model.attempt import Outcome
from ...model.job import JobSpec
from ...model.plan import Plan
from ...observe.shell_scripts import Command
from ...store.tables import Job
from . import launch


@dataclass(frozen=True)
class RunningAttempt:
    job_id: int
    number: int
    marker: str  # in the environment of each of its processes
    spec: JobSpec
    plan: Plan
    command: Command
    committed: float
    previous: Outcome | None  # of the attempt that it is a restart after
    folder: Path
    executor: Executor

    @classmethod
    def of(cls, home: Home, job: Job, executor: Executor) -> "RunningAttempt":
        row = job.attempts[-1]
        return cls(
            job.id,
            row.number,
            launch.marker(job, row.number),
            job.spec,
            row.plan,
            launch.users_command(home, job),
            row.started or time.time(),
            before.outcome if (before := job.before(row)) else None,
            home.attempt(job.id, row.number),
            executor,
        )
