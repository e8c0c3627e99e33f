"""Starting attempts, following them, and concluding them. Every step is safe to repeat after a crash."""

import collections
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import select

from ....exporters.protocol.devices import Device
from ....exporters.protocol.runs import Proof
from ...checkpoints import links
from ...executors import factory, local, runtime
from ...executors.base import Executor, UnreachableError
from ...model import lifecycle
from ...model.errors import NotFoundError
from ...model.job import JobSpec
from ...model.lifecycle import JobState
from ...recovery import lineage
from ...store.database import find_job
from ...store.tables import Job
from ...text.formats import Text
from ..context import Context
from ..notify.outbox import Outbox
from ..queue import admission, new_jobs
from . import attempt_end, history, standby, start
from .findings import Watching
from .move_journal import Journal
from .observer import Following

_log = logging.getLogger(__name__)
_TICK_SECONDS, _SLOWEST_TICK = 0.05, 0.5
_SECONDS_A_SPOOL = 0.002  # between ticks, so that looking at many takes a bounded share of a core
_RANKS_A_SECOND = 500  # that are compared with each other
_RETRY_SECONDS = 2.0


class Supervisor:
    def __init__(self, context: Context, outbox: Outbox, devices: Callable[[], Sequence[Device]]) -> None:
        self._context, self._outbox, self.devices = context, outbox, devices
        self._watching, self._admission = Watching(context, outbox), admission.Admission(context, devices)
        self.following: dict[int, Following] = {}  # the newest attempt of each job, until its metrics expire
        self._running: dict[int, Following] = {}
        self._executors: dict[int, Executor] = {}
        self._delays: dict[int, Text] = {}
        self._locks: dict[int, threading.RLock] = collections.defaultdict(threading.RLock)
        self._ticking, self._next_tick = threading.Lock(), 0.0
        self._ticker = context.every(_TICK_SECONDS, self._tick)
        context.every(2, lambda: self.admit() if self._admission.reasons else None)

    def executor(self, job: Job) -> Executor:
        if job.id not in self._executors:
            self._executors[job.id] = self.new_executor(job)
        return self._executors[job.id]

    def new_executor(self, job: Job) -> Executor:
        home, spec = self._context.home, JobSpec(**job.spec)
        return factory.for_job(home, self._context.config, job.key, spec, history.shell_of(home, job.id))

    def waits_for(self, job: Job) -> Text:
        if following := self._running.get(job.id):
            return following.waits_for
        return Text() if job.ended else self._admission.reasons.get(job.id) or self._delays.get(job.id, Text())

    def admit(self) -> None:
        for job_id in self._admission.admit():
            self._context.later(0, self.proceed, job_id)
            self._outbox.wake()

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
            jobs = session.scalars(select(Job).where(Job.state.not_in(lifecycle.ENDED)).order_by(Job.id)).all()
        for job in jobs:
            if job.state == JobState.RUNNING:
                self.proceed(job.id)
            else:  # a start may have to wait for hosts
                self._context.later(0, self.proceed, job.id)

    def proceed(self, job_id: int) -> None:
        """Take the job's next step: start its waiting attempt when it is due, or follow its running one."""
        self._with_retries(job_id, self._proceed, job_id)

    def _with_retries(self, job_id: int, action: Callable[..., None], *args: Any) -> None:
        try:
            with self.lock(job_id):
                action(*args)
            self._context.problems.pop(f"job {job_id}", None)
        except NotFoundError:
            pass  # it was cleaned away
        except UnreachableError as error:
            self._delays[job_id] = Text(f"cannot reach {error}", f"无法连接 {error}")
            self._context.later(_RETRY_SECONDS, self._with_retries, job_id, action, *args)
        except Exception as error:  # a full disk or a locked database passes, and the job must not be lost
            self._complain(job_id, error)
            self._context.later(_RETRY_SECONDS, self._with_retries, job_id, action, *args)

    def _complain(self, job_id: int, error: Exception) -> None:
        if f"job {job_id}" not in self._context.problems:
            _log.error("job %s", job_id, exc_info=error)
        said = str(getattr(error, "orig", error))[:300]
        self._context.report(f"job {job_id}", f"The agent cannot go on with job {job_id}, and keeps trying: {said}")

    def _proceed(self, job_id: int) -> None:
        job = self.load(job_id)
        self._delays.pop(job_id, None)
        if job.state in lifecycle.ENDED:
            if executor := self._executors.pop(job_id, None):
                executor.close()
            self.admit()
        if job.state in lifecycle.ENDED or job_id in self._running:
            return
        attempt, executor = job.attempts[-1], self.executor(job)
        folder = self._context.home.attempt(job_id, attempt.number)
        if attempt.started is None:
            if not admission.is_admitted(job):
                self.admit()
                if (job := self.load(job_id)).ended or not admission.is_admitted(job):
                    return
            if delay := start.delay(job, executor, self.following.get(job_id), self.devices()):
                self._delays[job_id] = delay.reason
                self._context.later(delay.seconds, self.proceed, job_id)
                return
            job = start.commit(self._context, job, executor, self.devices())
        following = Following(job, folder, executor)
        if not following.refusal:
            executor.start(folder, following.plan)
        with self._ticking:
            self._running[job_id] = self.following[job_id] = following
            self._ticker.resume()

    def _tick(self) -> None:
        with self._ticking:
            if not self._running:
                self._ticker.pause()
        running, now = list(self._running.values()), time.monotonic()
        if now < self._next_tick:
            return
        self._next_tick = now + min(_SECONDS_A_SPOOL * sum(len(f.nodes.spools) for f in running), _SLOWEST_TICK)
        for following in running:
            lock = self.lock(following.job_id)
            if not following.is_concluding and lock.acquire(blocking=False):
                try:
                    self._observe(following, now)
                    self._context.problems.pop(f"job {following.job_id}", None)
                except Exception as error:  # one job's trouble must not blind us to the others
                    self._complain(following.job_id, error)
                finally:
                    lock.release()

    def _observe(self, following: Following, now: float) -> None:
        nodes, executor, folder = following.nodes, following.executor, following.folder
        nodes.read_journals()
        running = nodes.running
        if (closing := following.refusal or executor.closing(folder, not running)) is not None:
            following.is_concluding = True
            nodes.read_journals()
            self._context.later(
                0, self._with_retries, following.job_id, self._conclude, following, nodes.ending(closing)
            )
            return
        if following.stop:
            executor.stop(folder)
            if following.stop.get("force") and executor.blind:
                executor.abandon(folder)
        if now >= following.next_runner_check or not running:
            following.next_runner_check = now + 1
            executor.tend(folder, not running or (bool(following.stop) and len(running) < len(nodes.spools)))
            self._watching.note_cluster(following)
        if not following.has_begun:
            following.has_begun, following.started = nodes.have_started, max(following.started, nodes.began)
            return
        following.read()
        if now >= following.next_findings:
            following.next_findings = now + max(1, len(following.seen.ranks) / _RANKS_A_SECOND)
            following.note_devices(self.devices())
            self._watching.note_findings(following)
            self._watching.note_stall(following)
            if following.proof == Proof.PROVEN and not following.is_proven:
                following.is_proven = True
                self._context.later(0, self._with_retries, following.job_id, self._release_backups, following)
        if standby.is_due(following):
            unavailable = standby.start(self._context.home, self.load(following.job_id), following, self.devices())
            if unavailable:
                self._watching.report(following, unavailable)
        if not following.stop and (reason := self._watching.reason_to_stop(following)):
            self.stop(following.job_id, reason)

    def _release_backups(self, following: Following) -> None:
        Journal(self._context.home, self.load(following.job_id), following.executor).release(following.number)

    def stop(self, job_id: int, reason: dict[str, Any]) -> None:
        """The reason is stored first, so that our own SIGTERM is never taken for the cause."""
        with self._context.database.transaction() as session:
            attempt = find_job(session, job_id).attempts[-1]
            attempt.stop = reason = {**(attempt.stop or {}), **reason}
        if following := self._running.get(job_id):
            following.stop = reason
            with contextlib.suppress(OSError):  # the next tick tries again
                following.executor.stop(following.folder)

    def _conclude(self, following: Following, ending: dict[str, Any]) -> None:
        context, job_id = self._context, following.job_id
        if self._running.get(job_id) is not following:
            return
        reached = attempt_end.reach(context, self.load(job_id), following, ending, self.devices())
        if reached.event != "restart":
            local.stand_down(context.home.attempt(job_id, following.number + 1))
        following.awaits_recovery = False  # only a success shows that now
        self._watching.note_findings(following)
        for finding in reached.findings:
            self._watching.report(following, finding)
        with context.database.transaction() as session:
            job = find_job(session, job_id)
            attempt_end.record(context, session, job, ending, reached)
            successor = new_jobs.hand_on(context.home, session, job)
        del self._running[job_id]
        self._outbox.wake()
        if successor:
            context.later(0, self.proceed, successor.id)
        chosen = reached.decision.plan.checkpoint if reached.decision.plan else None
        with contextlib.suppress(UnreachableError, OSError):
            run = lineage.failed(past := history.past(job))
            is_done = job.state == JobState.SUCCEEDED and not (run and (run.is_ruined or run.has_diverged))
            line = [] if is_done else lineage.line(past, run.id if run else None)
            following.executor.on_every_disk(links.tidy, history.checkpoints_of(job.attempts), line, chosen)
        self.proceed(job_id)  # only now, as the next attempt makes links of its own
        runtime.remove(following.folder)
