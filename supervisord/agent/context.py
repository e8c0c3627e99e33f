"""What the parts of one agent share."""

import asyncio
import contextlib
import datetime
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from apscheduler.schedulers.base import BaseScheduler

from ..home.paths import Home
from ..model.errors import UserError
from ..settings import config
from ..store.database import Database

_log = logging.getLogger(__name__)


class Context:
    def __init__(self, home: Home, database: Database, scheduler: BaseScheduler) -> None:
        self.home, self.database, self._scheduler = home, database, scheduler
        self.problems: dict[str, str] = {}  # shown by the commands, until they are gone
        self._stamp = self._config_stamp()
        self._config = config.load(home.config)
        self._reloading = threading.Lock()

    def _config_stamp(self) -> tuple[int, int] | None:
        try:
            status = self.home.config.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    @property
    def config(self) -> config.Config:
        """As the file is now, or the last good one."""
        with self._reloading:
            if (stamp := self._config_stamp()) != self._stamp:
                self._stamp = stamp
                try:
                    self._config = config.load(self.home.config)
                    self.problems.pop("config", None)
                except UserError as error:
                    self.report("config", f"{error} The agent keeps the last good configuration.")
            return self._config

    def report(self, subject: str, problem: str) -> None:
        if self.problems.get(subject) != problem:
            _log.warning("%s", problem)
        self.problems[subject] = problem

    def later(self, seconds: float, action: Callable[..., Any], *args: Any) -> None:
        due = time.monotonic() + seconds
        self._scheduler.add_job(action, "date", run_date=_in(seconds), args=args, name=str(due))

    def every(self, seconds: float, action: Callable[[], Any]) -> Any:
        return self._scheduler.add_job(action, "interval", seconds=seconds, next_run_time=_in(0))

    def follow_the_clock(self) -> None:
        """APScheduler goes by the wall clock. When that is set back, every timer would wait for it to catch up."""
        asyncio.get_running_loop().call_later(2, self.follow_the_clock)
        for timer in self._scheduler.get_jobs():
            most = getattr(timer.trigger, "interval_length", None) or float(timer.name) - time.monotonic()
            if timer.next_run_time and not _in(-1) < timer.next_run_time < _in(most + 1):
                with contextlib.suppress(LookupError):  # it has just run
                    timer.modify(next_run_time=min(timer.next_run_time, _in(most)))


def _in(seconds: float) -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
