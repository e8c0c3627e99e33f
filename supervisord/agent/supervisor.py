"""Starting attempts, following them, and concluding them. Every step is safe to repeat after a crash."""

import collections
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import select

from trainmedic.exporters.devices import Device
from trainmedic.supervisord import lifecycle
from trainmedic.supervisord.agent import conclusion, history, launch, standby
from trainmedic.supervisord.agent.context import Context
from trainmedic.supervisord.agent.following import Following
from trainmedic.supervisord.agent.outbox import Outbox
from trainmedic.supervisord.agent.watching import Watching
from trainmedic.supervisord.checkpoints import shelf
from trainmedic.supervisord.executors import local
from trainmedic.supervisord.recovery.plan import Plan
from trainmedic.supervisord.store.database import find_job
from trainmedic.supervisord.store.models import Job

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.05
_RETRY_SECONDS = 2.0
_DRAIN_SECONDS = 60.0


class Supervisor:
    def __init__(self, context: Context, outbox: Outbox, devices: Callable[[], Sequence[Device]]) -> None:
        self._context, self._outbox, self.devices = context, outbox, devices
        self._watching = Watching(context, outbox)
        self.following: dict[int, Following] = {}  # the newest attempt of each job, until its metrics expire
        self._running: dict[int, Following] = {}
        self._locks: dict[int, threading.RLock] = collections.defaultdict(threading.RLock)
        self._ticking = threading.Lock()
        self._ticker = context.every(_TICK_SECONDS, self._tick)

    def lock(self, job_id: int) -> threading.RLock:
        """Held by whatever changes this job."""
        return self._locks[job_id]

    def load(self, reference: str | int) -> Job:
        with self._context.database.transaction() as session:
            job = find_job(session, reference)
            session.refresh(job, ["attempts", "findings"])
            return job

    def adopt(self) -> None:
        with self._context.database.transaction() as session:
            ids = session.scalars(select(Job.id).where(Job.state.not_in(lifecycle.ENDED))).all()
        for job_id in ids:
            self.proceed(job_id)

    def proceed(self, job_id: int) -> None:
        """Take the job's next step: start its waiting attempt when it is due, or follow its running one."""
        self._with_retries(job_id, self._proceed, job_id)

    def _with_retries(self, job_id: int, action: Callable[..., None], *args: Any) -> None:
        try:
            with self.lock(job_id):
                action(*args)
            self._context.problems.pop(f"job {job_id}", None)
        except Exception as error:  # a full disk or a locked database passes, and the job must not be lost
            self._complain(job_id, error)
            self._context.later(_RETRY_SECONDS, self._with_retries, job_id, action, *args)

    def _complain(self, job_id: int, error: Exception) -> None:
        if f"job {job_id}" not in self._context.problems:
            _log.error("job %s", job_id, exc_info=error)
        said = str(getattr(error, "orig", error))
        self._context.report(f"job {job_id}", f"The agent cannot go on with job {job_id}, and keeps trying: {said}")

    def _proceed(self, job_id: int) -> None:
        job, home = self.load(job_id), self._context.home
        if job.state in lifecycle.ENDED or job_id in self._running:
            return
        attempt = job.attempts[-1]
        folder = home.attempt(job_id, attempt.number)
        if attempt.started is None:
            if wait := self._time_to_wait(job):
                self._context.later(wait, self.proceed, job_id)
                return
            try:
                moved = launch.prepare(home, job, attempt)
            except (PermissionError, FileNotFoundError, NotADirectoryError) as error:  # waiting would not help
                moved = {}
                local.record_no_start(folder, str(error))
            with self._context.database.transaction() as session:
                job = find_job(session, job_id)
                job.attempts[-1].started, job.attempts[-1].set_aside = time.time(), moved
                conclusion.advance(job, "start")
        local.start(folder)
        with self._ticking:
            self._running[job_id] = self.following[job_id] = Following(job, folder)
            self._ticker.resume()

    def _time_to_wait(self, job: Job) -> float:
        attempt, now = job.attempts[-1], time.time()
        if attempt.not_before > now:
            return attempt.not_before - now
        if not all(shelf.takes_writes(*need) for need in Plan.from_json(attempt.plan).needs_space.items()):
            return 5.0
        last = self.following.get(job.id)
        pids = {rank.pid for rank in last.seen.ranks.values()} if last else set()
        draining = any(pids & set(device.processes) for device in self.devices())
        return 0.5 if draining and now < attempt.not_before + _DRAIN_SECONDS else 0.0

    def _tick(self) -> None:
        with self._ticking:
            if not self._running:
                self._ticker.pause()
        for following in list(self._running.values()):
            lock = self.lock(following.job_id)
            if not following.is_concluding and lock.acquire(blocking=False):
                try:
                    self._observe(following)
                    self._context.problems.pop(f"job {following.job_id}", None)
                except Exception as error:  # one job's trouble must not blind us to the others
                    self._complain(following.job_id, error)
                finally:
                    lock.release()

    def _observe(self, following: Following) -> None:
        journal = following.spool.journal()
        if "exit" in journal:
            following.is_concluding = True
            ending = {**journal["exit"], "pid": journal.get("job", {}).get("pid")}
            self._context.later(0, self._with_retries, following.job_id, self._conclude, following, ending)
            return
        if time.monotonic() >= following.next_runner_check:
            following.next_runner_check = time.monotonic() + 1
            local.ensure_runner(following.spool.folder)
            following.note_devices(self.devices())
            following.read()
            self._watching.note_findings(following)
            self._watching.note_stall(following)
        if following.stop:
            local.ask_to_stop(journal)
        following.read()
        if standby.is_due(following):
            unavailable = standby.start(self._context.home, self.load(following.job_id), following)
            if unavailable:
                self._watching.report(following, unavailable)
        if not following.stop and (reason := self._watching.reason_to_stop(following)):
            self.stop(following.job_id, reason)

    def stop(self, job_id: int, reason: dict[str, Any]) -> None:
        """The reason is stored first, so that our own SIGTERM is never taken for the cause."""
        with self._context.database.transaction() as session:
            find_job(session, job_id).attempts[-1].stop = reason
        if following := self._running.get(job_id):
            following.stop = reason
            local.ask_to_stop(following.spool.journal())

    def _conclude(self, following: Following, ending: dict[str, Any]) -> None:
        context, job_id = self._context, following.job_id
        if self._running.get(job_id) is not following:
            return
        reached = conclusion.reach(context, self.load(job_id), following, ending, self.devices())
        if reached.event != "restart":
            local.stand_down(context.home.attempt(job_id, following.number + 1))
        following.awaits_recovery = False  # only a success shows that now
        self._watching.note_findings(following)
        with context.database.transaction() as session:
            job = find_job(session, job_id)
            conclusion.record(context, session, job, ending, reached)
        del self._running[job_id]
        self._outbox.wake()
        chosen = reached.decision.plan.checkpoint if reached.decision.plan else None
        try:
            shelf.tidy(history.checkpoints_of(job.attempts), chosen, is_done=job.state == lifecycle.SUCCEEDED)
        finally:
            self.proceed(job_id)  # last, as the next attempt makes links of its own
