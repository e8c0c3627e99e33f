"""Removing the logs, and later the records, of jobs that ended long ago. Never a file of the user's."""

import contextlib
import math
import shutil
import time
from pathlib import Path
from typing import Any

from sqlalchemy import delete, or_, select

from ..checkpoints import links
from ..executors.base import UnreachableError
from ..model.errors import NotFoundError
from ..store.tables import PENDING, Job, Outgoing
from .attempts import history
from .attempts.supervisor import Supervisor
from .context import Context


def on_schedule(context: Context, supervisor: Supervisor) -> None:
    clean(context, supervisor, None, None, dry_run=False)


def clean(
    context: Context, supervisor: Supervisor, logs_seconds: float | None, jobs_seconds: float | None, dry_run: bool
) -> dict[str, Any]:
    """An age that is None is the configuration's."""
    config, now = context.config, time.time()
    logs_before = now - (config.keep_logs_days * 86400 or math.inf if logs_seconds is None else logs_seconds)
    jobs_before = now - (config.keep_jobs_days * 86400 or math.inf if jobs_seconds is None else jobs_seconds)
    is_old = or_(Job.ended < jobs_before, (Job.ended < logs_before) & Job.cleaned.is_(None))
    query = select(Job).where(is_old, Job.id.not_in(select(Job.waits_on).where(Job.waits_on > 0, Job.ended.is_(None))))
    with context.database.transaction() as session:
        ids = session.scalars(query.with_only_columns(Job.id)).all()
    done: dict[str, Any] = {"jobs": [], "logs": [], "links": [], "bytes": 0, "dry_run": dry_run}
    for job_id in ids:
        folder = context.home.job(job_id)
        with supervisor.lock(job_id):
            with context.database.transaction() as session:
                if not (job := session.scalars(query.where(Job.id == job_id)).first()):
                    continue  # it was restarted meanwhile
                # A link of ours may be the last name that its checkpoint has.
                is_needed = any(path.stat().st_nlink == 1 for path in folder.glob("kept/**/*") if path.is_file())
                is_whole = (job.ended or now) < jobs_before and not is_needed
                if not dry_run and is_whole:
                    session.delete(job)
                    session.execute(delete(Outgoing).where(Outgoing.job_id == job_id, Outgoing.state != PENDING))
                elif not dry_run:
                    job.cleaned = job.cleaned or now
            doomed = [folder] if is_whole else list(folder.glob("attempt-*"))
            done["jobs" if is_whole else "logs"] += [str(job_id)] * bool(doomed)
            done["bytes"] += sum(map(_size, doomed))
            for path in () if dry_run else doomed:
                shutil.rmtree(path, ignore_errors=True)
    return done


def free_links(context: Context, supervisor: Supervisor, seconds: float, dry_run: bool) -> dict[str, Any]:
    """Those of ended jobs. A checkpoint that the script has replaced is then gone, as it would be without us."""
    with context.database.transaction() as session:
        ids = session.scalars(select(Job.id).where(Job.ended < time.time() - seconds).order_by(Job.id)).all()
    done: dict[str, Any] = {"jobs": [], "logs": [], "links": [], "bytes": 0, "dry_run": dry_run}
    for job_id in ids:
        with supervisor.lock(job_id), contextlib.suppress(NotFoundError, UnreachableError):
            job = supervisor.load(job_id)
            checkpoints = history.checkpoints_of(job.attempts)
            if job.ended and (folders := links.folders_of(checkpoints)):
                with contextlib.closing(supervisor.new_executor(job)) as executor:
                    done["links"] += [str(job_id)] * any(executor.on_every_disk(links.inodes, folders))
                    done["bytes"] += executor.on_disk(links.held_bytes, folders)
                    if not dry_run:
                        executor.on_every_disk(links.tidy, checkpoints, [], None)
    return done


def _size(folder: Path) -> int:
    return sum(status.st_size for path in folder.rglob("*") if path.is_file() and (status := path.stat()).st_nlink == 1)
