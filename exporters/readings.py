"""Readings that are taken in the background, so that one which stalls or fails does so alone."""

import logging
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from .devices.selection import NoDevicesError

T = TypeVar("T")
_log = logging.getLogger(__name__)


class Reading(Generic[T]):
    def __init__(
        self, name: str, read: Callable[[], T], stall_seconds: float = 5, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.name, self._read, self._stall_seconds, self._clock = name, read, stall_seconds, clock
        self.applies = True
        self.seconds = 0.0
        self._value: T | None = None
        self._began: float | None = None
        self._error = ""

    def refresh(self) -> None:
        self._began = began = self._clock()
        try:
            self._value, self.applies, self._error = self._read(), True, ""
        except NoDevicesError:
            self._value, self.applies = None, False
        except Exception as error:
            if repr(error) != self._error:
                _log.warning("the %s reader failed: %r", self.name, error)
            self._value, self.applies, self._error = None, True, repr(error)
        self.seconds, self._began = self._clock() - began, None

    @property
    def is_under_way(self) -> bool:
        return self._began is not None

    @property
    def has_stalled(self) -> bool:
        began = self._began
        return began is not None and self._clock() - began > self._stall_seconds

    @property
    def value(self) -> T | None:
        """None if the last reading failed or the present one has stalled: an old number would be a wrong one."""
        return None if self.has_stalled else self._value
