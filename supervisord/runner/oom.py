"""What the kernel knows about processes that it killed for want of memory."""

from __future__ import annotations

import contextlib
import os
import re


def kill_count() -> int | None:
    """OOM kills in this process's cgroup so far, where that can be read."""
    with contextlib.suppress(OSError), open("/proc/self/cgroup") as groups:
        for line in groups:
            _, controllers, path = line.rstrip("\n").split(":", 2)
            if "memory" in controllers.split(","):
                root, name = "/sys/fs/cgroup/memory", "memory.oom_control"
            elif not controllers:
                root, name = "/sys/fs/cgroup", "memory.events"
            else:
                continue
            for folder in (root + path, root):  # a container sees its own cgroup as the root
                with contextlib.suppress(OSError), open(os.path.join(folder, name)) as file:
                    found = re.search(r"^oom_kill (\d+)", file.read(), re.MULTILINE)
                    if found:
                        return int(found.group(1))
    return None


def kernel_lines(since_monotonic: float) -> list[str]:
    """The kernel log's recent OOM kills. Empty where `dmesg` is restricted."""
    lines = []
    with contextlib.suppress(OSError), open("/dev/kmsg", "rb", buffering=0) as log:
        os.set_blocking(log.fileno(), False)
        for record in iter(lambda: log.read(8192), None):
            if not record:
                break
            head, _, text = record.decode(errors="replace").partition(";")
            if "Killed process" in text and int(head.split(",")[2]) >= since_monotonic * 1e6:
                lines.append(text.splitlines()[0])
    return lines[-20:]
