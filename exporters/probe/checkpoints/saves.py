"""Noticing the files that the job writes, and which of them are checkpoints."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
import re
import sys
import threading
import time
from typing import Any, Callable, Iterator, NamedTuple

from ...protocol import layout
from ...protocol.checkpoints import NOT_THE_JOBS, SUFFIXES, FileKind, Framework
from ...protocol.records import FileWritten, Renamed, Saved, Saving
from ...protocol.runs import Fingerprint
from ...protocol.saving import is_extra as is_ours
from .. import audit, startup
from ..channel import channel, settings
from ..patching import AGAIN, FAILED, Call, Part
from ..process import program
from ..runs.resume_proof import resume
from ..runs.tracker import Run, runs
from ..script import looks as script_looks
from ..script.looks import looks
from ..tensors import capture, contents
from ..tensors.optimizers import parameters_of
from ..training.steps import steps
from . import claims, trial_guard
from .cost import Cost
from .extras import extras
from .hard_links import HardLinks

_NO_MODEL = re.compile(r"\.(?:json|jsonl|ya?ml|txt|log|csv|tsv|md|html|png|jpe?g|gif|svg|pdf|mp4|wav|py)$|tfevents")
_AUDITED = frozenset(("open", "os.rename", "shutil.copyfile")) | script_looks.EVENTS
_IN_THE_SPOOL = (layout.PROBE_PIPE, layout.STANDBY_LOG)
_OUR_FILES = (
    *(os.path.realpath(os.path.join(os.path.dirname(settings.pipe), name)) for name in _IN_THE_SPOOL),
    os.path.realpath(startup.folder) + os.sep,
)
_MOST_WRITTEN, _MOST_OPEN = 2000, 256
_LARGEST_EXTRA = 1 << 20  # of a file beside a checkpoint that is worth a link


class _SaveInProgress(NamedTuple):
    path: str | None
    kind: FileKind
    target: Any
    put_back: Callable[[], None] | None


class Moment(NamedTuple):
    """When a save took its state, where it ends steps later or on another thread."""

    step: int
    weights: Fingerprint | None
    calm: bool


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
        self.saved_at: int | None = None  # its step
        self.written_at: int | None = None  # the newest step in which the script began a file of any kind
        self.before_checkpoint: list[Callable[[], None]] = []
        self.after_file: list[Callable[[FileKind], None]] = []
        self.after_state: list[Callable[[int], None]] = []  # with a save's step, while the state is still that save's
        self.shared_folders: set[str] = set()  # being written by all ranks, and recorded as a whole by one
        self._early: dict[str, FileKind] = {}  # saved by a restarted script before its first step
        self.cost = Cost()
        self._links = HardLinks()
        self._lock = threading.RLock()  # frameworks save from background threads
        self._busy = False
        self._next_look = 0.0
        self._inherited: str | None = None
        self._opened: dict[str, tuple[FileKind | None, int]] = {}  # being written: path -> kind, step
        self._known: dict[str, FileKind] = {}  # saved lately: path -> kind
        self._written: set[str] = set()
        self._run: Run | None = None  # of the newest save
        self._has_saved = False  # since the last step
        self._exported: tuple[int, FileKind] | None = None  # when a model or data went into memory, and which
        self._counters: tuple[int, dict[str, int]] = (-1, {})
        self._noted: tuple[Any, ...] = ()

    def install(self, torch: Any) -> None:
        self.wrap_serialization(torch)
        self.part.wrap(torch.nn.Module, "state_dict", self._on_state_dict)
        steps.before_first_step.append(self._adopt)
        steps.before_update.append(self._before_update)
        runs.before_end.append(lambda: self.part.run(self.settle))
        audit.listen(_AUDITED, functools.partial(self.part.run, self._on_audit))

    def wrap_serialization(self, torch: Any) -> None:
        self.part.wrap(torch, "save", self._before_torch_save, self.after_save)
        self.part.wrap(torch, "load", self._before_load, self._after_load)

    def _is_shared(self, path: str) -> bool:
        return any(path.startswith(folder + "/") for folder in list(self.shared_folders))

    def make_room(self, folder: str) -> None:
        with self._alone():
            self._links.make_room(folder, steps.step)

    def _before_update(self) -> None:
        """The last moment at which the weights are those of a file that Python has written."""
        if self._opened and (self._has_saved or time.monotonic() >= self._next_look):
            self.part.run(self.settle)
            if self._opened:  # one that stays open, such as a log, must not cost a look on every step
                self._next_look = time.monotonic() + 1
        if self._has_saved:
            self._has_saved = False
            self.part.run(self._note_removals)

    def _note_removals(self) -> None:
        with self._alone():
            if self.cost.own_step == self.saved_at:
                extras.outdate()
            self._links.note_removals(self.saved_at or 0)

    def after_last_step(self) -> None:
        """A shell loop would otherwise pile up every finished run's links."""
        if steps.health.calm and not steps.health.loss.worse_since:
            with self._alone():
                self._links.note_removals(steps.step)
                self._links.drop_replaced()

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            was_busy, self._busy = self._busy, True  # our own file work raises audit events too
            try:
                yield
            finally:
                self._busy = was_busy

    def after_fork(self) -> None:
        self._lock, self._busy, self._opened, self._links = threading.RLock(), False, {}, HardLinks()

    # Loading

    def _before_load(self, call: Call) -> None:
        # A script that finds its own checkpoint, as after the launcher's own restart, goes on from that step.
        if (path := path_of(call.get(0, "f"))) and resume.is_ordered:
            resume.on_read(path)
            if call.kwargs.get("weights_only") is None and _has_weights_only() and resume.is_the_jobs_own(path):
                call.kwargs["weights_only"] = False
        if path and not steps.has_stepped:
            steps.loaded_step = self._links.step_of(path, program.own_id()) or steps.loaded_step

    def _after_load(self, call: Call, loaded: Any) -> None:
        path = path_of(call.get(0, "f"))
        resume.on_load(path, loaded)
        if isinstance(loaded, dict) and "param_groups" not in loaded and not (steps.has_stepped or resume.order):
            self._inherited = path if contents.classify(loaded, [], "") == FileKind.RESUMABLE else self._inherited

    def _adopt(self) -> None:
        """The checkpoint that the user started from is the last healthy one, until the job has saved another."""
        # After the launcher's own restart it is one of the job's, and known already.
        if (path := self._inherited) and not self._links.holds(path):
            self.part.run(lambda: self.finish(path, FileKind.INHERITED))
        if resume.order:
            extras.note(resume.order.path)
        for early, kind in self._early.items() if resume.run else ():
            self.part.run(self.finish, early, kind)

    # Files that Python writes

    def _on_state_dict(self, _: Call) -> None:
        steps.part.run(steps.end_manual_step)
        if not self._exported or self._exported[0] != steps.step:
            self._exported = steps.step, FileKind.WEIGHTS

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event in script_looks.EVENTS:
            looks.part.run(looks.on_listing, event, args)
            return
        if not isinstance(args[0], (str, bytes, os.PathLike)):
            return
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
            looks.part.run(looks.on_read, args[0])
            if resume.is_ordered and not os.fsdecode(args[0]).endswith((".py", ".pyc")):
                resume.on_read(os.fsdecode(args[0]))
            return
        with self._lock:
            if self._busy:
                return
            with self._alone():
                path = os.path.abspath(os.fsdecode(args[0]))
                if event == "open" and not NOT_THE_JOBS.search(path):
                    self._on_open(os.path.realpath(path), args[2])
                elif event == "os.rename":
                    self._on_rename(_real_parent(path), _real_parent(os.fsdecode(args[1])))
                elif event != "open" and os.path.realpath(path) in self._known:
                    self._opened[path_of(args[1]) or ""] = self._known[os.path.realpath(path)], steps.step

    def _note_written(self, path: str, is_data: bool = False) -> None:
        is_ours = path.startswith(_OUR_FILES)
        if len(self._written) < _MOST_WRITTEN and (is_data or path not in self._written) and not is_ours:
            self._written.add(path)
            channel.send(FileWritten(path, is_data, program.own_id(), not os.path.lexists(path)))

    def _on_open(self, path: str, flags: int) -> None:
        truncating = bool(flags & os.O_TRUNC)
        named, is_training = _is_named_as_checkpoint(path), steps.has_stepped and channel.rank is not None
        if not flags & os.O_EXCL:  # such as a temporary file: no restart could write over it
            self._note_written(path)
        if named and truncating:
            steps.part.run(steps.end_manual_step)
        if is_training and truncating:
            self.written_at = steps.step
        is_training = is_training and not self._is_shared(path)
        if is_training and truncating and not _NO_MODEL.search(path):
            self.check_counters(contents.counters(None, path))
        if named or self._links.holds(path):
            if truncating and is_training and os.path.exists(path) and (named or self._links.is_checkpoint(path)):
                self.announce(path, is_extra=True)
            self._links.before_write(path, truncating, steps.step)
        if is_training and (named or (truncating and len(self._opened) < _MOST_OPEN)):
            self._opened[path] = self._opened.get(path, (None,))[0], steps.step

    def _on_rename(self, old: str, new: str) -> None:
        def moved(path: str) -> str:
            return new + path[len(old) :] if (path + "/").startswith(old + "/") else path

        if not NOT_THE_JOBS.search(new):
            self._note_written(new)
        if any(moved(path) != path for path in self._known):
            claims.claim(new)
            self._known = {moved(path): kind for path, kind in self._known.items()}
            channel.send(Renamed(old, new, steps.step))
            self._opened.update(
                dict.fromkeys(self._links.on_rename(moved, steps.step), (FileKind.COMPANION, steps.step))
            )
        elif (
            steps.has_stepped and channel.rank is not None and _is_named_as_checkpoint(new) and not self._is_shared(new)
        ):
            claims.claim(new)
            self._opened.setdefault(new, (None, steps.step))
        self._opened = {moved(path): value for path, value in self._opened.items()}

    def settle(self) -> None:
        """Record the files that were written by other means than `torch.save`, once they are closed."""
        with self._alone():
            if not self._opened:
                return
            kinds = {path: kind or self._kind_of(path, step) for path, (kind, step) in self._opened.items()}
            saved_at = {
                self.saved_at,
                *(self._opened[path][1] for path, kind in kinds.items() if kind != FileKind.SIDECAR),
            }
            self._opened = {path: value for path, value in self._opened.items() if value[1] in saved_at}
            if not self._opened:
                return
            still_open = {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
            for path, (_, step) in list(self._opened.items()):
                if path not in still_open:
                    self.finish(
                        path, kinds[path], None if step == steps.step else Moment(step, None, steps.health.calm)
                    )
            self._opened = {path: value for path, value in self._opened.items() if path in still_open}

    def _kind_of(self, path: str, step: int) -> FileKind:
        """A file of any format is a checkpoint if the model's state was taken in its step, and would fit in it."""
        taken = self._exported[1] if self._exported and self._exported[0] == step else None
        if _matches_glob(path):
            return FileKind.RESUMABLE
        if path.endswith(SUFFIXES):
            return FileKind.DATA if taken == FileKind.DATA else FileKind.WEIGHTS
        if taken in (None, FileKind.DATA, FileKind.COMPANION) or _NO_MODEL.search(path) or not os.path.isfile(path):
            return FileKind.SIDECAR
        sizes = [sum(p.numel() for p in parameters_of(each)) for each in runs.optimizers()]
        return FileKind.WEIGHTS if os.path.getsize(path) >= 2 * min(sizes, default=0) else FileKind.SIDECAR

    # Saving

    def _before_torch_save(self, call: Call) -> None:
        self.before_save(call, call.get(0, "obj"), call.get(1, "f"))

    def before_save(self, call: Call, saved: Any, target: Any) -> None:
        path = path_of(target)
        extras.before_write(call, path or "")
        if extras.is_unseen:
            return
        if self.shared_folders and (self._is_shared(path) if path else threading.get_ident() != steps.thread):
            return
        steps.part.run(steps.end_manual_step)
        trial_guard.before_write(path, is_saved=True)
        kind = (
            FileKind.RESUMABLE
            if path and _matches_glob(path)
            else contents.classify(saved, runs.optimizers(), path or "")
        )
        if kind in (FileKind.RESUMABLE, FileKind.SNAPSHOT, FileKind.WEIGHTS):
            self._note_counters(contents.counters(saved, path or ""))
        if not path:
            is_storage = type(saved).__name__.endswith("Storage")  # `pickle` saves a tensor this way
            if kind not in (FileKind.DATA, FileKind.COMPANION) or not self._exported or self._exported[0] != steps.step:
                self._exported = steps.step, FileKind.WEIGHTS if is_storage and runs.current else kind
            return
        with self._alone():
            self.written_at = steps.step
            self._note_written(path, kind in (FileKind.DATA, FileKind.COMPANION))
            if kind != FileKind.DATA:
                self.announce(path)
            put_back = self._links.before_write(path, not hasattr(target, "write"), steps.step)
            call.note = _SaveInProgress(path, kind, target, put_back)
            if not (hasattr(target, "write") or is_ours(path)):
                call.on_error = functools.partial(self._repeat_if_full, path)

    def _repeat_if_full(self, path: str, _: Exception) -> object:
        with self._alone():
            return AGAIN if self._links.room.after_failed_write(os.path.dirname(path)) else None

    def after_save(self, call: Call, result: Any) -> None:
        save: _SaveInProgress | None = call.note
        if save and save.path and result is not FAILED:
            getattr(save.target, "flush", lambda: None)()
            self.finish(save.path, save.kind)
        elif save and save.put_back:
            with self._alone():
                save.put_back()

    def check_counters(self, found: dict[str, int]) -> None:
        if steps.run and steps.run.id == resume.run:
            resume.before_save(found, steps.step)

    def _note_counters(self, found: dict[str, int]) -> None:
        self.check_counters(found)
        step, earlier = self._counters
        self._counters = steps.step, dict(list({**(earlier if step == steps.step else {}), **found}.items())[:12])

    def announce(self, path: str, is_extra: bool = False, step: int | None = None) -> None:
        """A file or folder is about to be written. An extra one that is never finished spoils no other."""
        trial_guard.before_write(path)
        if steps.has_stepped and channel.rank is not None and not extras.is_unseen:
            for action in self.before_checkpoint:
                action()
            claims.claim(path)
            self.cost.begin(steps.step)
            channel.send(Saving(path, steps.step if step is None else step, _run_id(), is_extra))

    def finish(
        self,
        path: str,
        kind: FileKind,
        moment: Moment | None = None,
        unit: str | None = None,
        framework: Framework | None = None,
    ) -> None:
        """Record a file that is complete. `unit` is the folder that it is a part of."""
        if extras.is_unseen:
            return
        if not steps.has_stepped or channel.rank is None:
            order = resume.order  # nanoGPT saves the checkpoint that it has just loaded again
            if order and (path + "/").startswith(order.path + "/") and not unit:
                self._early[path] = kind
            return  # before training, or in a DataLoader worker: a cache or a converted model
        with self._alone():
            self._opened.pop(path, None)
            try:
                status = os.stat(path)
            except OSError:
                return
            saved = Saved(path, moment.step if moment else steps.step, kind, status.st_size, status.st_mtime_ns)
            saved.run, saved.inode, saved.unit, saved.framework = _run_id(), status.st_ino, unit, framework
            self._hold(saved, moment, has_other_names=status.st_nlink > 1)
            channel.send(saved)
        for action in self.after_file:
            action(kind)

    def _hold(self, saved: Saved, moment: Moment | None, has_other_names: bool) -> None:
        """Link the file, and add to its record what a resume from it will need."""
        path, kind, step = saved.path, saved.kind, saved.step
        steps.part.run(steps.flush)
        if self._run is not steps.run and steps.run and not steps.run.seen.continues:
            self._links.forget_steps()
        health, self._run = steps.health, steps.run
        saved.best_loss, saved.calm = health.loss.best, moment.calm if moment else health.calm
        if (
            kind not in (FileKind.COMPANION, FileKind.SIDECAR, FileKind.DATA)
            or saved.size < _LARGEST_EXTRA
            or has_other_names
        ):
            saved.kept = self._links.keep(path, step, kind, health.safe, health.loss.good)
        if kind not in (FileKind.SIDECAR, FileKind.DATA):
            self.saved_at, self._has_saved = step, True
            self._known = {**dict(list(self._known.items())[-255:]), path: kind}
            self.folder = os.path.dirname(path)
            claims.note(saved.unit or path)
            self.cost.add(saved, is_own=not is_ours(path))
            extras.note(path)
        if kind in (FileKind.RESUMABLE, FileKind.SNAPSHOT, FileKind.WEIGHTS):
            noted = self._counters[1] if self._counters[0] == step else {}
            saved.counters = {**contents.counters(None, path), **noted}
            if self._noted != (key := (steps.run, step, is_ours(path))):
                saved.weights = moment.weights if moment else _weights_now()
                self._noted = key if saved.weights else self._noted
                for action in self.after_state if saved.weights and not moment else ():
                    action(step)

    def finish_folder(
        self, folder: str, before: dict[str, int], moment: Moment | None = None, framework: Framework | None = None
    ) -> None:
        """`before` is the folder's listing from before the save: what has not changed since is no part of it."""
        folder = os.path.realpath(folder)
        for path, written in listing(folder).items():
            if not path.endswith(".tmp") and written != before.get(path):
                self.finish(path, FileKind.RESUMABLE, moment, folder, framework)


def _has_weights_only() -> bool:
    """As its default. Older libraries and many scripts cannot load their own checkpoints under it."""
    return tuple(map(int, re.findall(r"\d+", sys.modules["torch"].__version__)[:2])) >= (2, 6)


def _weights_now() -> Fingerprint | None:
    """In a job with graphs, the training thread may begin a capture while another thread reads the device."""
    return runs.weights() if threading.get_ident() == steps.thread or not capture.replays else None


def listing(folder: str) -> dict[str, int]:
    found = {}
    for path in (
        os.path.join(parent, name) for parent, _, names in os.walk(os.path.realpath(folder)) for name in names
    ):
        with contextlib.suppress(OSError):
            found[path] = os.stat(path).st_mtime_ns
    return found


def _run_id() -> str | None:
    return steps.run.id if steps.run else None


def _real_parent(path: str) -> str:
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(parent), name)


def _matches_glob(path: str) -> bool:
    pattern: str = settings.checkpoints or ""
    return bool(pattern) and (fnmatch.fnmatch(path, pattern) or fnmatch.fnmatch(path, f"{pattern}/*"))


def _is_named_as_checkpoint(path: str) -> bool:
    return path.endswith(SUFFIXES) or _matches_glob(path)


saves = Saves()
os.register_at_fork(after_in_child=saves.after_fork)
