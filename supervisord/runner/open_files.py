"""Which files the job's processes hold open for writing. The probe sees only those that Python opens."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from typing import Callable, Iterator

from ...exporters.protocol import wire
from ...exporters.protocol.checkpoints import NOT_THE_JOBS
from ...exporters.protocol.records import FileOpen
from . import processes

_FIRST_SECONDS, _LONGEST_SECONDS = 0.1, 60.0
_MOST_FILES = 500


def report_for_ever(known: Callable[[], set[int]], ours: str, write: Callable[[bytes], None]) -> None:
    """Often at first, as a wrapper opens its logs then. What lies in the folder `ours` is left out."""
    told: set[str] = set()
    pause = _FIRST_SECONDS
    while len(told) < _MOST_FILES:
        time.sleep(pause)
        pause, roots = min(2 * pause, _LONGEST_SECONDS), known()
        members = roots | {process.pid for process in processes.descendants(roots, processes.everyone())}
        for path in {path for pid in members - {os.getpid()} for path in _written_by(pid)} - told:
            if not (path.startswith(ours + "/") or NOT_THE_JOBS.search(path)):
                told.add(path)
                write(wire.to_line(FileOpen(path).stamp(None, os.getpid(), time.time())))


def _written_by(pid: int) -> Iterator[str]:
    """One that is open for reading too may be a database that others share."""
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(f"/proc/{pid}/fd")):
            with contextlib.suppress(OSError):
                is_write_only = not entry.stat(follow_symlinks=False).st_mode & stat.S_IRUSR
                if is_write_only and os.path.isfile(path := os.readlink(entry.path)):
                    yield path
