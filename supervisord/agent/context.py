"""What the parts of one agent share."""

import datetime
import logging
import threading
from collections.abc import Callable
from typing import Any

from apscheduler.schedulers.base import BaseScheduler

from trainmedic.supervisord import config
from trainmedic.supervisord.errors import UserError
from trainmedic.supervisord.home import Home
from trainmedic.supervisord.store.database import Database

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
        when = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=max(seconds, 0))
        self._scheduler.add_job(action, "date", run_date=when, args=args)

    def every(self, seconds: float, action: Callable[[], Any]) -> Any:
        now = datetime.datetime.now(datetime.UTC)
        return self._scheduler.add_job(action, "interval", seconds=seconds, next_run_time=now)
