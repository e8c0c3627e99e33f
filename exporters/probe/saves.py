"""Noticing the files that the job saves, and whether it reads the one that it was told to resume from."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import sys
import threading
import time
from typing import Any, Iterator

from .channel import channel, settings
from .keeper import Keeper
from .patching import FAILED, Call, Part
from .steps import steps

RESUMABLE, SNAPSHOT, WEIGHTS, COMPANION = "resumable", "snapshot", "weights", "companion"
INHERITED = "inherited"
_SAYS_CHECKPOINT = re.compile(r"ckpt|checkpoint|snapshot|last|latest")
_SUFFIXES = (".pt", ".pth", ".ckpt", ".pth.tar", ".safetensors")
_POSITIONS = ("step", "epoch", "iter")
_AUDITED = frozenset(("open", "os.rename", "shutil.copyfile"))


def classify(saved: Any, depth: int = 0) -> str:
    """RESUMABLE has optimizer state, SNAPSHOT a model and a position, WEIGHTS a model alone."""
    torch = sys.modules["torch"]
    if isinstance(saved, torch.optim.Optimizer):
        return RESUMABLE
    if isinstance(saved, torch.nn.Module):
        return WEIGHTS
    if isinstance(saved, dict):
        names = [name for name in saved if isinstance(name, str)]
        if "param_groups" in saved:
            return RESUMABLE
        tensors = (name for name in names if isinstance(saved[name], torch.Tensor))
        own = hasattr(saved, "_metadata") or any("." in n or n in ("weight", "bias") for n in tensors)
        items = list(saved.values())[:64]
        has_position = any(word in name.lower() and "." not in name for name in names for word in _POSITIONS)
    elif isinstance(saved, (list, tuple)):
        own, items, has_position = False, list(saved[:8]), False
    else:
        return COMPANION
    kinds = {classify(item, depth + 1) for item in items} if depth < 2 else set()
    if RESUMABLE in kinds:
        return RESUMABLE
    if SNAPSHOT in kinds or (has_position and (own or WEIGHTS in kinds)):
        return SNAPSHOT
    return WEIGHTS if own or WEIGHTS in kinds else COMPANION


def path_of(target: Any) -> str | None:
    if isinstance(target, (str, bytes, os.PathLike)):
        return os.path.realpath(os.fsdecode(target))
    with contextlib.suppress(Exception):  # anything with `write` can be saved to
        path = os.readlink(f"/proc/self/fd/{target.fileno()}")
        return path if os.path.isfile(path) else None
    return None


class Saves:
    def __init__(self) -> None:
        self.part = Part("checkpoints")
        self.folder: str | None = None  # of the newest save
        self._keeper = Keeper()
        self._lock = threading.RLock()  # frameworks save from background threads
        self._busy = False
        self._auditing = False
        self._next_look = 0.0
        self._inherited: str | None = None
        self._opened: dict[str, tuple[str | None, int]] = {}  # being written: path -> kind, step
        self._known: dict[str, str] = {}  # saved lately: path -> kind
        self._unread: str | None = settings.get("resume_from")

    def install(self, torch: Any) -> None:
        self.part.wrap(torch, "save", self._before_save, self._after_save)
        self.part.wrap(torch, "load", self._before_load, self._after_load)
        steps.before_first_step += [self._audit, self._check_resumed, self._adopt]
        steps.after_step.append(self._after_step)
        if self._unread or settings.get("kept_inodes"):
            self._audit()

    def _after_step(self) -> None:
        if self._opened and time.monotonic() >= self._next_look:
            self.part.run(self.settle)
            if self._opened:  # one that stays open, such as a log, must not cost a look on every step
                self._next_look = time.monotonic() + 1

    def _check_resumed(self) -> None:
        if self._unread:
            channel.send("unread", {})

    def _audit(self) -> None:
        if not self._auditing:
            self._auditing = True
            run, handle = self.part.run, self._on_audit

            def hook(event: str, args: tuple[Any, ...]) -> None:
                if event in _AUDITED:
                    run(handle, event, args)

            sys.addaudithook(hook)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            was_busy, self._busy = self._busy, True  # our own file work raises audit events too
            try:
                yield
            finally:
                self._busy = was_busy

    def after_fork(self) -> None:
        self._lock, self._busy, self._opened = threading.RLock(), False, {}

    def _before_load(self, call: Call) -> None:
        self.note_read()
        # A script that finds its own checkpoint, as after the launcher's own restart, goes on from that step.
        if not steps.has_stepped and (path := path_of(call.get(0, "f"))):
            steps.step = self._keeper.step_of(path) or steps.step

    def _after_load(self, call: Call, loaded: Any) -> None:
        is_whole = isinstance(loaded, dict) and "param_groups" not in loaded and classify(loaded) == RESUMABLE
        if is_whole and not steps.has_stepped and not settings.get("resume_from"):
            self._inherited = path_of(call.get(0, "f"))

    def _adopt(self) -> None:
        """The checkpoint that the user started from is the last healthy one, until the job has saved another."""
        # After the launcher's own restart it is one of the job's, and known already.
        if (path := self._inherited) and not self._keeper.holds(path):
            self.part.run(lambda: self.finish(path, INHERITED))

    def note_read(self) -> None:
        if self._unread:
            self._unread = None
            channel.send("applied", {"setting": "resume", "value": True})

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not isinstance(args[0], (str, bytes, os.PathLike)):
            return
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
            if self._unread and os.path.abspath(os.fsdecode(args[0])).startswith(self._unread):
                self.note_read()
            return
        with self._lock:
            if self._busy:
                return
            with self._alone():
                path = os.path.abspath(os.fsdecode(args[0]))
                if event == "open":
                    self._on_open(os.path.realpath(path), bool(args[2] & os.O_TRUNC))
                elif event == "os.rename":
                    self._on_rename(_real_parent(path), _real_parent(os.fsdecode(args[1])))
                elif os.path.realpath(path) in self._known:
                    self._opened[path_of(args[1]) or ""] = self._known[os.path.realpath(path)], steps.step

    def _on_open(self, path: str, truncating: bool) -> None:
        named = _is_named_as_checkpoint(path)
        if named or self._keeper.holds(path):
            self._keeper.before_write(path, truncating)
        if named and steps.has_stepped and channel.rank is not None:
            self._opened.setdefault(path, (None, steps.step))

    def _on_rename(self, old: str, new: str) -> None:
        def moved(path: str) -> str:
            return new + path[len(old) :] if (path + "/").startswith(old + "/") else path

        if any(moved(path) != path for path in self._known):
            self._known = {moved(path): kind for path, kind in self._known.items()}
            channel.send("renamed", {"old": old, "new": new, "step": steps.step})
        elif steps.has_stepped and channel.rank is not None and _is_named_as_checkpoint(new):
            self._opened.setdefault(new, (None, steps.step))
        self._opened = {moved(path): value for path, value in self._opened.items()}

    def _before_save(self, call: Call) -> None:
        target = call.get(1, "f")
        call.note = path_of(target)
        if call.note:
            self.begin(call.note, truncating=not hasattr(target, "write"))

    def _after_save(self, call: Call, result: Any) -> None:
        if call.note and result is not FAILED:
            getattr(call.get(1, "f"), "flush", lambda: None)()
            kind = classify(call.get(0, "obj"))
            if kind == COMPANION and _SAYS_CHECKPOINT.search("/".join(call.note.lower().split("/")[-2:])):
                kind = WEIGHTS
            self.finish(call.note, kind)

    def begin(self, path: str, truncating: bool = True) -> None:
        with self._alone():
            self._keeper.before_write(path, truncating)
            if steps.has_stepped and channel.rank is not None:
                channel.send("saving", {"path": path, "step": steps.step})

    def finish(self, path: str, kind: str, step: int | None = None, **extra: Any) -> None:
        """Record a file that is complete. `unit` in `extra` names the folder that it is a part of."""
        if not steps.has_stepped or channel.rank is None:
            return  # before training, or in a DataLoader worker: a cache or a converted model
        with self._alone():
            self._opened.pop(path, None)
            try:
                status = os.stat(path)
            except OSError:
                return
            steps.part.run(steps.flush)
            step = steps.step if step is None else step
            # A small companion may be a scheduler's or a generator's state; a large one is just data.
            worth_keeping = kind != COMPANION or status.st_size < 1 << 20
            kept = self._keeper.keep(path, step, steps.health.safe, kind) if worth_keeping else None
            self._known = {**dict(list(self._known.items())[-255:]), path: kind}
            fields = {"path": path, "kind": kind, "step": step, "kept": kept, "calm": steps.health.calm}
            self.folder = os.path.dirname(path)
            channel.send("saved", {**fields, "size": status.st_size, "mtime": status.st_mtime_ns, **extra})

    def finish_folder(self, folder: str, step: int | None = None, **extra: Any) -> None:
        folder = os.path.realpath(folder)
        for parent, _, names in os.walk(folder):
            for name in names:
                if not name.endswith(".tmp"):
                    self.finish(os.path.join(parent, name), RESUMABLE, step, unit=folder, **extra)

    def settle(self) -> None:
        """Record the files that were written by other means than `torch.save`, once they are closed."""
        with self._alone():
            if not self._opened:
                return
            still_open = {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
            for path, (kind, step) in list(self._opened.items()):
                if path not in still_open:
                    self.finish(path, kind or (RESUMABLE if _matches_glob(path) else WEIGHTS), step)
            self._opened = {path: value for path, value in self._opened.items() if path in still_open}


def _real_parent(path: str) -> str:
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(parent), name)


def _matches_glob(path: str) -> bool:
    pattern: str = settings.get("checkpoints") or ""
    return bool(pattern) and (fnmatch.fnmatch(path, pattern) or fnmatch.fnmatch(path, f"{pattern}/*"))


def _is_named_as_checkpoint(path: str) -> bool:
    return path.endswith(_SUFFIXES) or _matches_glob(path)


saves = Saves()
os.register_at_fork(after_in_child=saves.after_fork)
