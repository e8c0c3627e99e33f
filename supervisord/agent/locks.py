"""A lock for each job, so that no job waits for another."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

_PATIENCE = 100.0  # a command waits a little longer for its answer


class Locks:
    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[int | str, threading.RLock] = weakref.WeakValueDictionary()
        self._making = threading.Lock()

    def of(self, job: int | str) -> threading.RLock:
        """Held by whatever changes the job. Until a job has an id, its key stands for it."""
        with self._making:
            return self._locks.setdefault(job, threading.RLock())

    @contextlib.contextmanager
    def for_request(self, job: int | str) -> Iterator[None]:
        """A request gives up in the end, or those to a stalled job would take all the threads that answer."""
        if not (lock := self.of(job)).acquire(timeout=_PATIENCE):
            raise TimeoutError(f"the job has been waiting for its disk or its hosts for {_PATIENCE:.0f} s")
        try:
            yield
        finally:
            lock.release()
