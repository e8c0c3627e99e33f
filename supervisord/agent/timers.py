"""Everything that the agent does later, again and again, or on a thread of its own."""

import contextlib
import datetime
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

_MOST_THREADS = 1024  # they are made as needed, and a job on a stalled disk keeps those that serve it
_LONGEST_STEP = 0.1


class Turns:
    """One thread at a time, as hundreds that contend for the GIL spend most of a core on that alone.

    A thread that takes longer than `seconds`, or stalls, goes on beside the next one.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._line, self._is_over = seconds, threading.Lock(), threading.Event()
        self._is_over.set()

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        with self._line:
            self._is_over.wait(self._seconds)
            self._is_over = is_over = threading.Event()
        try:
            yield
        finally:
            is_over.set()


class Timers:
    def __init__(self) -> None:
        self._scheduler = BackgroundScheduler(
            timezone="UTC",
            executors={"default": ThreadPoolExecutor(_MOST_THREADS)},
            job_defaults={"misfire_grace_time": None, "coalesce": True},  # by default a late timer is dropped
        )
        self._turns = Turns(_LONGEST_STEP)

    def start(self) -> None:
        self._scheduler.start()

    def every(self, seconds: float, action: Callable[[], object], at_once: int = 1, name: str | None = None) -> None:
        """The first time is now. A timer replaces an earlier one of its name."""
        options = {"id": name, "replace_existing": True, "max_instances": at_once, "next_run_time": _in(0)}
        self._scheduler.add_job(action, "interval", seconds=seconds, **options)

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        """An interval timer that removes itself: unlike a date, its length survives a change of the clock."""
        name = uuid.uuid4().hex

        def once() -> None:
            self._scheduler.remove_job(name)
            action()

        self._scheduler.add_job(once, "interval", id=name, seconds=max(seconds, 1), next_run_time=_in(seconds))

    def follow_the_clock(self) -> None:
        """APScheduler goes by the wall clock. When that is set back, every timer would wait for it to catch up."""
        for timer in self._scheduler.get_jobs():
            seconds = timer.trigger.interval_length
            if timer.next_run_time > _in(seconds + 1):
                with contextlib.suppress(JobLookupError):  # it has just run
                    timer.modify(next_run_time=_in(seconds))
        self._scheduler.wakeup()

    def loop(self, step: Callable[[], float | None]) -> None:
        """For what is too frequent for the scheduler. `step` returns the seconds until its next turn, or None."""

        def run() -> None:
            pause = threading.Event()  # time.sleep fails under libfaketime, with which the clock is tested
            while True:
                with self._turns.take():
                    if (seconds := step()) is None:
                        return
                pause.wait(seconds)

        threading.Thread(target=run, daemon=True).start()

    def side_by_side(self, actions: Iterable[Callable[[], object]], patience: float) -> None:
        """Returns when they are done, or after `patience` seconds. Those that stall then go on by themselves."""
        threads = [threading.Thread(target=action, daemon=True) for action in actions]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + patience
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


class Throttle:
    """Within a loop, lets something happen only so often."""

    def __init__(self) -> None:
        self._last = -float("inf")

    def allows(self, every: float) -> bool:
        if (now := time.monotonic()) < self._last + every:
            return False
        self._last = now
        return True


def _in(seconds: float) -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
