"""This machine's devices, memory, processes and disks, read in the background."""

import functools
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ....exporters import host
from ....exporters.devices import ascend, nvml
from ....exporters.protocol.devices import Device
from ....exporters.readings import Reading
from ..attempts.observer import Observer
from ..timers import Timers

_FIRST_READING_SECONDS = 3.0
_MOST_STALLED_DISKS = 256


class MachineReadings:
    def __init__(self, running: Callable[[], Sequence[Observer]]) -> None:
        self._running, self.host = running, socket.gethostname()
        self._vendors = [Reading("nvml", nvml.Reader()), Reading("ascend", ascend.read, stall_seconds=25)]
        self.memory = Reading("memory", host.memory)
        self.processes = Reading("processes", lambda: host.processes(self._pids()))
        self._disks: dict[str, Reading[tuple[int, int] | None]] = {}  # by folder, as any one of them may stall

    def start(self, timers: Timers) -> None:
        # The first job's devices are counted at once, but a driver that hangs must not keep the agent from starting.
        timers.side_by_side([vendor.refresh for vendor in self._vendors], _FIRST_READING_SECONDS)
        for vendor in self._vendors:
            timers.every(2 if vendor.applies and vendor.name == "nvml" else 10, vendor.refresh)
        timers.every(10, self.memory.refresh)
        timers.every(2, self.processes.refresh)
        timers.every(2, self._refresh_disks, at_once=_MOST_STALLED_DISKS)

    def devices(self) -> list[Device]:
        return [device for vendor in self._vendors for device in vendor.value or ()]

    def disk(self, observer: Observer) -> tuple[int, int] | None:
        """Free and total bytes where that attempt saves."""
        return reading.value if (reading := self._disks.get(_checkpoint_folder(observer))) else None

    def readers(self) -> Iterator[tuple[str, bool, float]]:
        """Each one's name, whether it works, and the seconds that it takes."""
        readings: list[Reading[Any]] = [*self._vendors, self.memory, self.processes]
        for reading in readings:
            if reading.applies:
                yield reading.name, reading.value is not None, reading.seconds
        disks = self._disks.values()
        yield "disks", not any(disk.has_stalled for disk in disks), sum(disk.seconds for disk in disks)

    def _pids(self) -> dict[int, float]:
        local = [observer for observer in self._running() if observer.attempt.spec.is_local]
        ranks = [rank for observer in local for rank in list(observer.seen.ranks.values())]
        return {rank.pid: rank.since for rank in ranks if rank.pid and rank.host == self.host}

    def _refresh_disks(self) -> None:
        folders = {_checkpoint_folder(observer) for observer in self._running() if not observer.attempt.spec.hosts}
        known = self._disks
        self._disks = disks = {f: known.get(f) or Reading("disks", functools.partial(host.disk, f)) for f in folders}
        for disk in disks.values():
            if not disk.is_under_way:
                disk.refresh()


def _checkpoint_folder(observer: Observer) -> str:
    path = observer.seen.newest_saved_path
    return os.path.dirname(path) if path else observer.attempt.spec.cwd
