"""A thread that says where the process stands, which needs no ptrace and reaches ranks on any machine.

It reads frames under the GIL. A signal would also reach a process that holds the GIL, but can interrupt
the job's system calls, and faulthandler can crash on another thread's moving stack.
"""

from __future__ import annotations

import _thread
import atexit
import json
import os
import signal
import sys
import time
from time import sleep  # the job may replace time.sleep, as gevent does
from typing import Any, Callable

from ..channel import channel
from ..patching import Call, Part
from ..process import identity
from . import resources, stack

_SECONDS = 2.0
_EAGER_BEATS, _CALM_BEATS = 60, 4  # after its first two minutes, a rank that is stepping reports every 4th beat
_part = Part("stacks")
_started_in: int | None = None


def start(beat: Callable[[int], dict[str, Any] | None]) -> None:
    """Once per process. `beat` gets the number of the beat, and returns what to add to the stack, if it is due."""
    global _started_in
    if _started_in != os.getpid():
        _started_in = os.getpid()
        # Born deaf, so that every signal still wakes the job's own threads. Not a threading.Thread,
        # which the job would find in threading.enumerate() and might wait for.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(_part.run, (_beat_for_ever, beat, _thread.get_ident()))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _beat_for_ever(beat: Callable[[int], dict[str, Any] | None], starter: int) -> None:
    # A finalizing interpreter ends a thread wherever it stands, which inside torch's C++ aborts the process.
    # So the exit waits for a beat that is under way, and no other follows.
    beating, pid = _thread.allocate_lock(), os.getpid()
    atexit.register(lambda: os.getpid() == pid and beating.acquire(timeout=_SECONDS))
    count = 0
    while True:
        sleep(_SECONDS)
        count += 1
        with beating:
            _beat_once(beat(count), starter)


def _beat_once(fields: dict[str, Any] | None, starter: int) -> None:
    if fields is not None:
        frames = sys._current_frames()
        main = sys.modules["threading"].main_thread().ident
        found = stack.of_frame(frames.get(fields.pop("thread", starter)) or frames.get(main))
        del frames  # they would keep the job's tensors alive
        channel.send("pulse", {"host": channel.host, "stack": found, **resources.used(), **fields})


def _collectives() -> list[int] | None:
    """Begun and finished, from the flight recorder. Its entries are left alone: they query the device."""
    c10d = getattr(sys.modules["torch"]._C, "_distributed_c10d", None)
    for name in ("_dump_nccl_trace_json", "_dump_fr_trace_json"):
        if hasattr(c10d, name):
            groups = json.loads(getattr(c10d, name)(False, True)).get("pg_status", {}).values()
            if groups:
                keys = ("last_enqueued_collective", "last_completed_collective")
                return [sum(max(int(group[key]), 0) for group in groups) for key in keys]
    return None


class RankBeat:
    def __init__(self, steps: Any, saves: Any, feed: Any) -> None:
        self._steps, self._saves, self._feed = steps, saves, feed
        self._recorder = Part("flight recorder")
        self._step = None

    def __call__(self, count: int) -> dict[str, Any] | None:
        steps = self._steps
        is_stepping, self._step = steps.has_stepped and steps.step != self._step, steps.step
        if is_stepping and count > _EAGER_BEATS and count % _CALM_BEATS:
            return None
        fields = {"claim": identity.claimed_rank(), "thread": steps.thread, **self._feed.position()}
        if is_stepping:  # only now: on a disk that hangs, this would silence us too
            fields["left"] = resources.left(self._saves.folder)
        elif channel.rank is not None:
            fields["collectives"] = self._recorder.run(_collectives)
        return fields


class WorkerBeat:
    """A DataLoader worker speaks only while one batch takes it longer than a beat."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._fields: dict[str, Any] = {}

    def before_fetch(self, _: Call) -> None:
        worker = sys.modules["torch"].utils.data.get_worker_info()
        if worker:
            self._began = time.monotonic()
            self._fields = {"worker": worker.id, "parent": sys.modules["multiprocessing"].parent_process().pid}
            start(self)

    def after_fetch(self, *_: object) -> None:
        self._began = None

    def __call__(self, count: int) -> dict[str, Any] | None:
        began = self._began
        return dict(self._fields) if began and time.monotonic() > began + _SECONDS else None
