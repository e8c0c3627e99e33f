"""What this process uses of the machine, and what is left of the things that a long job runs out of."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import resource

from ...protocol.records import Resource

PORTS = "/sys/class/infiniband/*/ports/*/state"
_CGROUP_FILES = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file", "active_file"),
    (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
        "total_active_file",
    ),
)


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read()
    return ""


def _number(name: str, text: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(found.group(1)) if found else 0


def _memory_left() -> int:
    """On the host, or under the tightest limit of the job's cgroups, as Slurm and containers set them."""
    left = _number("MemAvailable", _text("/proc/meminfo")) << 10
    for group in re.findall(r"^\d+:(?:|[^:]*memory[^:]*):(.*)", _text("/proc/self/cgroup"), re.MULTILINE):
        parts = group.rstrip("/").split("/")
        for root, most, used, *caches in _CGROUP_FILES:
            for folder in (root + "/".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
                limit = _text(f"{folder}/{most}").strip()
                if limit.isdigit() and int(limit) < 1 << 60:
                    stat = _text(f"{folder}/memory.stat")
                    held = int(_text(f"{folder}/{used}") or 0) - sum(_number(cache, stat) for cache in caches)
                    left = min(left, int(limit) - held)
    return left


def left(checkpoint_folder: str | None) -> dict[Resource, int]:
    found = {Resource.MEMORY: _memory_left()}
    for name, folder in ((Resource.SHM, "/dev/shm"), (Resource.DISK, checkpoint_folder)):
        with contextlib.suppress(OSError):
            status = os.statvfs(folder or "")
            found[name] = status.f_bavail * status.f_frsize
    with contextlib.suppress(OSError):
        found[Resource.FILES] = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - len(os.listdir("/proc/self/fd"))
    return found


def used() -> tuple[float, int, int]:
    """This process's CPU seconds, bytes read and written, and resident bytes."""
    io, times = _text("/proc/self/io"), os.times()
    resident = _number("VmRSS", _text("/proc/self/status")) << 10
    return times.user + times.system, _number("rchar", io) + _number("wchar", io), resident


def unused_adapters() -> list[str]:
    """The adapters with an active port, if this process has opened none."""
    for descriptor in glob.glob("/proc/self/fd/*"):
        with contextlib.suppress(OSError):
            if "infiniband" in os.readlink(descriptor):
                return []
    active = set()
    for path in glob.glob(PORTS):
        with contextlib.suppress(OSError), open(path) as file:
            if "ACTIVE" in file.read():
                active.add(path.split("/")[-4])
    return sorted(active)
