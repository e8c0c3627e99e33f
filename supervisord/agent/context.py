"""What the parts of one agent share."""

import logging
import threading

from ..home.copies import Copies
from ..home.paths import Home
from ..model.errors import UserError
from ..settings import config, config_loader
from ..store.database import Database
from .locks import Locks
from .timers import Timers

_log = logging.getLogger(__name__)


class Context:
    def __init__(self, home: Home, database: Database, timers: Timers) -> None:
        self.home, self.database, self.timers = home, database, timers
        self.locks, self.copies = Locks(), Copies(home.state / "pinned")
        self.config_error: str | None = None
        self.problems: dict[str, str] = {}  # shown by the commands, until they are gone
        self._stamp = self._config_stamp()
        self._config = config_loader.load(home.config)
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
        if self._config_stamp() == self._stamp and not self._reloading.locked():
            return self._config  # every job's thread asks at each look, and must not queue for the lock
        with self._reloading:
            if (stamp := self._config_stamp()) != self._stamp:
                self._stamp = stamp
                try:
                    self._config = config_loader.load(self.home.config)
                    self.config_error = None
                    self.problems.pop("config", None)
                except UserError as error:
                    self.config_error = str(error)
                    self.report("config", f"{error} The agent keeps the last good configuration.")
            return self._config

    def report(self, subject: str, problem: str) -> None:
        if self.problems.get(subject) != problem:
            _log.warning("%s", problem)
        self.problems[subject] = problem
