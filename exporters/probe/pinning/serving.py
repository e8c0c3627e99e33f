"""Reading pinned copies in place of files that have changed. Paths, `__file__` and the disk stay as they are."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import shutil
import stat
import sys
from typing import Any, Dict

from ...protocol import pins, wire
from ...protocol.pins import Pin, Pins
from ...protocol.records import FileRead, FileReplaced
from .. import audit, startup
from ..channel import channel
from . import opening, reads

_Loader = importlib.machinery.SourceFileLoader


class Serving:
    def __init__(self, order: Pins, program: str) -> None:
        self._order, self._program, self._own = order, program, order.inputs.get(program, {})
        self._later = os.path.join(startup.folder, startup.LATER_PINS)
        self._pins = {**order.edited, **self._left_by_earlier_programs(), **self._own}
        self._names = set(map(os.path.basename, self._pins))
        self._digests: dict[str, tuple[object, str]] = {}  # of what is on the disk, with its stamp
        self._missing = {path for path in self._pins if not os.path.exists(path)}
        self._stat = os.stat

    def install(self) -> None:
        if not self._pins:
            return
        self._hand_on_prepared_files()
        opening.redirect(self._on_open)
        self._serve_modules()
        if self._missing:
            sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        os.stat = opening.StandIn(os.stat, self._status)
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            functions.add(os.stat)
        if sys.argv[0] and self._copy_of(sys.argv[0]):
            self._serve_script()

    def _left_by_earlier_programs(self) -> dict[str, Pin]:
        with contextlib.suppress(OSError, ValueError), open(self._later, "rb") as file:
            return wire.decode(Dict[str, Pin], file.read())
        return {}

    def _hand_on_prepared_files(self) -> None:
        """A wrapper has split the data again. An evaluation that follows must get the split that this model had."""
        prepared = (path for path, pin in self._own.items() if pin.is_prepared)
        differing = [path for path in prepared if path not in self._missing and self._copy_of(path)]
        if differing:
            later = {
                path: Pin(self._own[path].digest, False, self._on_disk(path), stamp=self._own[path].stamp)
                for path in differing
            }
            with open(temporary := f"{self._later}.{os.getpid()}", "wb") as file:
                file.write(wire.encode({**self._left_by_earlier_programs(), **later}))
            os.rename(temporary, self._later)

    def _on_disk(self, path: str) -> str:
        """The file's digest, or nothing if it is gone."""
        try:
            with audit.Unheard():
                status = self._stat(path)
                stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
                if self._digests.get(path, (None,))[0] != stamp:
                    self._digests[path] = stamp, pins.digest_of(_read(path, pins.LARGEST_COPY + 1))
        except OSError:
            return ""
        return self._digests[path][1]

    def _pinned_path(self, name: str) -> str | None:
        if os.path.basename(name) not in self._names:
            return None
        folder, file = os.path.split(path := os.path.abspath(name))
        return next((each for each in (path, os.path.join(os.path.realpath(folder), file)) if each in self._pins), None)

    def _is_due(self, path: str) -> bool:
        """False where the file itself will do."""
        pin, now = self._pins[path], self._on_disk(path)
        return now != pin.digest and pin.in_place_of in (None, now) and not (pin.until_training and reads.is_training)

    def _copy_of(self, name: str) -> str | None:
        if not (path := self._pinned_path(name)):
            return None
        if not self._is_due(path):
            reads.served.discard(path)
            return None
        if path not in reads.served:
            reads.served.update((path, os.path.abspath(name)))
            channel.send(FileRead(self._program, path, is_served=True))
        return os.path.join(startup.folder, pins.COPIES, self._pins[path].digest)

    def _on_open(self, name: str, mode: str) -> str | None:
        if "r" in mode and "+" not in mode:
            return self._copy_of(name)
        if path := self._pinned_path(name):
            del self._pins[path]
            if path in reads.served and "a" not in mode and path not in self._missing:
                self._keep(path)
            reads.served.discard(path)
        return None

    def _keep(self, path: str) -> None:
        """The job has read the old content, and now writes over a newer one that it has never seen."""
        with contextlib.suppress(OSError):
            folder = os.path.join(os.path.dirname(self._order.folder), "replaced", self._on_disk(path)[:8])
            os.makedirs(folder, 0o700, exist_ok=True)
            with open(copy := os.path.join(folder, os.path.basename(path)), "wb") as kept, open(path, "rb") as newer:
                shutil.copyfileobj(newer, kept)
            channel.send(FileReplaced(path, copy))

    def _status(self, path: Any, *args: Any, **kwargs: Any) -> os.stat_result:
        """A cache may be keyed by a file's time. The old content must not get there under the new key."""
        name = None if kwargs.get("dir_fd") or not audit.is_heard() else opening.name_of(path)
        pinned = self._pinned_path(name) if name else None
        if not (pinned and self._is_due(pinned)):
            return self._stat(path, *args, **kwargs)
        pin = self._pins[pinned]
        if self._on_disk(pinned):
            status = self._stat(path, *args, **kwargs)
        else:  # a script may ask whether its configuration exists before it opens it
            status = self._stat(os.path.join(startup.folder, pins.COPIES, pin.digest))
        return _with_stamp(status, *pin.stamp) if pin.stamp and stat.S_ISREG(status.st_mode) else status

    def _serve_modules(self) -> None:
        """Past `__pycache__`, which holds the edited module's code and must go on doing so."""
        get_code = _Loader.get_code

        def pinned_code(loader: Any, name: str) -> Any:
            copy = self._copy_of(loader.path)
            return loader.source_to_code(_read(copy), loader.path) if copy else get_code(loader, name)

        _Loader.get_code = pinned_code  # type: ignore[method-assign,assignment]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """A module that has been deleted or renamed."""
        for folder in sys.path if path is None else path:
            stem = os.path.join(os.path.abspath(folder), name.rpartition(".")[2])
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if file in self._missing and file in self._pins:
                    return importlib.util.spec_from_file_location(name, file)
        return None

    def _serve_script(self) -> None:
        """The interpreter opens its script in C. It announces that first, and ends if the listener raises."""

        def listen(event: str, args: tuple[Any, ...]) -> None:
            if event != "cpython.run_file" or not (copy := self._copy_of(args[0])):
                return
            scope = vars(sys.modules["__main__"])
            scope.update(__file__=args[0], __cached__=None, __loader__=_Loader("__main__", args[0]))
            try:
                exec(compile(_read(copy), args[0], "exec", dont_inherit=True), scope)
            except SystemExit:
                raise
            except BaseException as error:
                trace = error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                vars(sys).update(last_type=type(error), last_value=error, last_traceback=trace)
                sys.excepthook(type(error), error, trace)
                raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
            raise SystemExit

        vars(listen)["__cantrace__"] = True  # or no debugger or profiler would see the script
        sys.addaudithook(listen)


def _with_stamp(status: os.stat_result, size: int, modified: int, changed: int) -> os.stat_result:
    fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_") and "time" in name}
    fields.update(st_blksize=status.st_blksize, st_blocks=status.st_blocks, st_rdev=status.st_rdev)
    for name, time in (("st_mtime", modified), ("st_ctime", changed)):
        fields.update({name: time // 10**9 + time % 10**9 * 1e-9, f"{name}_ns": time})  # as Python rounds it
    return os.stat_result((*status[:6], size, status[7], modified // 10**9, changed // 10**9), fields)


def _read(path: str, most: int = -1) -> bytes:
    with open(os.open(path, os.O_RDONLY), "rb") as file:
        return file.read(most)
