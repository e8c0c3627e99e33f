"""Finding and signalling processes by identity, because a pid alone may have been reused."""

from __future__ import annotations

import contextlib
import os
import signal
from typing import Iterable, NamedTuple


class Process(NamedTuple):
    pid: int
    started: int  # clock ticks after boot
    parent: int
    cpu_ticks: int
    is_stopped: bool = False


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def look_up(pid: int) -> Process | None:
    """The live process with this pid. A zombie is dead, unless some of its threads run on."""
    fields = read(pid, "stat").rpartition(b")")[2].split()
    if not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1):
        return None
    return Process(pid, int(fields[19]), int(fields[1]), int(fields[11]) + int(fields[12]), fields[0] in (b"T", b"t"))


def init_started() -> int | None:
    """It changes when a container is started anew, which its boot id does not."""
    init = look_up(1)
    return init and init.started


def is_alive(pid: int, started: int) -> bool:
    found = look_up(pid)
    return found is not None and found.started == started


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def everyone() -> list[Process]:
    return [process for process in map(look_up, pids()) if process]


def bytes_moved(pid: int) -> int:
    """Read and written, by any means but a memory map or a socket's own calls."""
    return sum(map(int, read(pid, "io").split()[1:4:2]))


def descendants(roots: Iterable[int], among: list[Process]) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in among:
        children.setdefault(process.parent, []).append(process)
    found, waiting = [], list(roots)
    while waiting:
        for child in children.pop(waiting.pop(), []):
            found.append(child)
            waiting.append(child.pid)
    return found


def has_variable(pid: int, name: str, value: str) -> bool:
    return f"{name}={value}".encode() in read(pid, "environ").split(b"\0")


def has_loaded_torch(pid: int) -> bool:
    return b"/libtorch" in read(pid, "maps")


def send(pid: int, started: int, number: int) -> None:
    """Signal the process if it is still the one that was meant."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        try:
            handle = os.pidfd_open(pid)
        except (AttributeError, OSError):  # Python 3.8, Linux before 5.3, or a seccomp filter
            if is_alive(pid, started):
                os.kill(pid, number)
            return
        try:
            if is_alive(pid, started):
                signal.pidfd_send_signal(handle, number)
        finally:
            os.close(handle)
