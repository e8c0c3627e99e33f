"""The host's memory and disks, and what each rank's process uses."""

import contextlib

import psutil


def memory() -> dict[str, float]:
    ram = psutil.virtual_memory()
    values = {"memory_total_bytes": float(ram.total), "memory_available_bytes": float(ram.available)}
    with contextlib.suppress(OSError):
        shared = psutil.disk_usage("/dev/shm")
        values.update(shm_total_bytes=shared.total, shm_used_bytes=shared.used)
    return values


def disk(folder: str) -> tuple[int, int] | None:
    """Free and total bytes."""
    with contextlib.suppress(OSError):
        usage = psutil.disk_usage(folder)
        return usage.free, usage.total
    return None


def processes(known_since: dict[int, float]) -> dict[int, dict[str, float]]:
    """Of each pid, with a time at which it was the rank's: a process that is younger has reused the pid."""
    found = {}
    for pid, since in known_since.items():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            with process.oneshot():
                if process.create_time() <= since + 2 and process.status() != psutil.STATUS_ZOMBIE:
                    times = process.cpu_times()
                    found[pid] = {
                        "resident_memory_bytes": float(process.memory_info().rss),
                        "cpu_seconds_total": times.user + times.system,
                        "open_files": process.num_fds(),
                    }
    return found
