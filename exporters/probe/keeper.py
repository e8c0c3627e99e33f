"""Hard links that keep the last healthy checkpoints alive through the script's rotation and overwriting."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat

from . import identity
from .channel import settings

_WORTH = {"companion": 0, "inherited": 0, "weights": 1, "snapshot": 2, "resumable": 3}
_SPARE_BYTES = 256 << 20
_LARGEST_COPY = 256 << 20  # where links are impossible; copying holds up the job


class Keeper:
    """Holds this process's files from at most five steps, and fewer when the disk is short."""

    def __init__(self) -> None:
        self._held: dict[int, list[str]] = {}  # step -> our links
        self._worth: dict[int, int] = {}
        self._inodes = {tuple(inode) for inode in settings.get("kept_inodes", ())}
        self._safe: int | None = None
        self._inherited: int | None = None  # its step
        self._count = 0
        self._largest = 0

    def keep(self, path: str, step: int, safe: int | None, kind: str) -> str | None:
        """Link the finished file, and return where."""
        if not settings.get("keep"):
            return None
        self._safe = safe
        self._count += 1
        name = f"attempt{settings['attempt']}-step{step}-{os.getpid()}-{self._count}-{os.path.basename(path)}"
        kept = self._link(path, name[:200])
        if kept:
            status = os.stat(kept)
            self._inodes.add((status.st_dev, status.st_ino))
            self._held.setdefault(step, []).append(kept)
            self._inherited = step if kind == "inherited" else self._inherited
            self._worth[step] = max(self._worth.get(step, 0), _WORTH[kind])
            self._largest = max(self._largest, sum(map(_size, self._held[step])))
            for surplus in set(self._held) - set(self._by_value()):
                self._release(surplus)
        return kept

    def _link(self, path: str, name: str) -> str | None:
        # The home first: a folder of ours among the checkpoints could confuse the script's own listing.
        folder, hidden = os.path.dirname(path), f".trainmedic-kept-{settings['job_key']}"
        beside = [os.path.join(place, hidden) for place in (settings["cwd"], os.path.dirname(folder))]
        device = os.stat(path).st_dev
        for root in (settings["keep"], *beside):
            with contextlib.suppress(OSError):
                if os.stat(os.path.dirname(root)).st_dev == device:
                    os.makedirs(root, exist_ok=True)
                    try:
                        os.link(path, os.path.join(root, name))
                    except OSError:
                        os.rmdir(root)
                        continue
                    return os.path.join(root, name)
        with contextlib.suppress(OSError):
            os.makedirs(settings["keep"], exist_ok=True)
            if _size(path) <= _LARGEST_COPY and shutil.disk_usage(settings["keep"]).free > 8 * _LARGEST_COPY:
                return str(shutil.copy2(path, os.path.join(settings["keep"], name)))
        return None

    def _by_value(self) -> list[int]:
        """The newest proven one, the newest of all, the next to be proven, and a second proven one."""
        safe = -1 if self._safe is None else self._safe
        best = max(self._worth.values(), default=0)  # frequent exports must not push out real checkpoints
        steps = sorted(step for step in self._held if self._worth[step] == best or step == self._inherited)
        proven, unproven = [s for s in steps if s <= safe], [s for s in steps if s > safe]
        in_progress = sorted(self._held)[-1:]
        return list(dict.fromkeys(proven[-1:] + unproven[-1:] + in_progress + unproven[:1] + proven[-2:-1]))

    def _release(self, step: int) -> None:
        del self._worth[step]
        for kept in self._held.pop(step):
            with contextlib.suppress(OSError):
                status = os.stat(kept)
                os.unlink(kept)
                if status.st_nlink <= 2:
                    self._inodes.discard((status.st_dev, status.st_ino))

    def before_write(self, path: str, truncating: bool) -> None:
        """Make room for the script's next file, and keep it from writing through one of our links."""
        for step in reversed(self._by_value()):
            with contextlib.suppress(OSError):
                free = shutil.disk_usage(os.path.dirname(self._held[step][0])).free
                if free > self._largest * (identity.world_size() + 1) + _SPARE_BYTES:
                    break
            self._release(step)
        if truncating and self.holds(path):
            # An empty file in its place is what the truncation would leave, but ours stays whole.
            with contextlib.suppress(OSError):
                mode = stat.S_IMODE(os.stat(path).st_mode)
                if os.access(path, os.W_OK):
                    os.unlink(path)
                    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, mode))
                    os.chmod(path, mode)

    def step_of(self, path: str) -> int | None:
        """The step at which this job saved the file, if a link to it is still held in the home."""
        with contextlib.suppress(OSError):
            for entry in os.scandir(settings.get("keep") or ""):
                if os.path.samefile(entry.path, path):
                    status = entry.stat()
                    self._inodes.add((status.st_dev, status.st_ino))
                    return int(entry.name.split("-")[1][len("step") :])
        return None

    def holds(self, path: str) -> bool:
        try:
            status = os.stat(path)
        except OSError:
            return False
        return status.st_nlink > 1 and (status.st_dev, status.st_ino) in self._inodes


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
