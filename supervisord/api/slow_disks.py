"""Looking at a job's files for an answer that must come even if their disk has stalled."""

import concurrent.futures
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_PATIENCE = 5.0
_waiting_since: dict[int, float] = {}  # by job


def unless_stalled(job_id: int, look: Callable[[], T]) -> T | None:
    """Once a look has stalled, no other is begun until it returns."""
    left = _waiting_since.setdefault(job_id, time.monotonic()) + _PATIENCE - time.monotonic()
    result: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        try:
            result.set_result(look())
        except Exception as error:
            result.set_exception(error)
        finally:
            _waiting_since.pop(job_id, None)

    if left > 0:
        threading.Thread(target=work, daemon=True).start()
        concurrent.futures.wait([result], left)
    return result.result() if result.done() else None
