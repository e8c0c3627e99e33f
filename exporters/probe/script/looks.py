"""The paths that the script looks at before it trains. One that resumes by itself looks for its checkpoint."""

from __future__ import annotations

import os
import pathlib
import re
import sys
from typing import Any

from ..patching import Call, Part

EVENTS = frozenset(("os.listdir", "os.scandir", "glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob"))
_NO_CHECKPOINT = re.compile(
    r"^/(?:dev|proc|sys|usr|etc)/|/(?:\.cache|\.git|__pycache__|\w+-packages|lib/python[\d.]+)(?:/|$)"
    r"|\.(?:pyc?|so|jpe?g|png|wav|flac|mp[34]|npy|txt|csv|parquet|arrow|log)$",
    re.IGNORECASE,
)
_NOT_THE_SCRIPTS = re.compile(r"importlib|pkgutil|pkg_resources|shutil|tensorboard|wandb")
_MAKES_FOLDERS = ("makedirs", "mkdir")
_DOCUMENTS = (".yaml", ".yml", ".json", ".toml")
_MOST_LOOKS, _MOST_KEPT, _MOST_DOCUMENTS, _CALLERS = 50_000, 100, 8, 10


class Looks:
    """A data set's scan can look at a million files, so only the newest few of each kind are kept."""

    def __init__(self) -> None:
        self.part = Part("paths looked at")
        self.part.on = False
        self.missing: dict[str, None] = {}
        self.present: dict[str, None] = {}
        self.patterns: dict[str, None] = {}  # a folder's listing is `folder/*`
        self.documents: dict[str, None] = {}
        self._count = 0
        self._originals: list[tuple[Any, str, Any, Any]] = []

    def start(self) -> None:
        """Python raises no audit event for a `stat`."""
        self.part.on, main = True, sys.modules["__main__"]
        for owner, names in ((os.path, "exists isfile isdir"), (pathlib.Path, "exists is_file is_dir")):
            for name in (name for name in names.split() if name in vars(owner)):
                original = getattr(owner, name)
                self.part.wrap(owner, name, after=self._after_test)
                self._originals.append((owner, name, original, getattr(owner, name)))
                if vars(main).get(name) is original:  # `from os.path import exists`
                    setattr(main, name, getattr(owner, name))
                    self._originals.append((main, name, original, getattr(owner, name)))

    def stop(self) -> None:
        self.part.on = False
        for owner, name, original, wrapper in self._originals:
            if getattr(owner, name, None) is wrapper:
                setattr(owner, name, original)

    def _after_test(self, call: Call, is_there: Any) -> None:
        if call.args and (path := self._of_the_script(call.args[0])):
            _add(self.present if is_there else self.missing, path)

    def on_read(self, file: Any) -> None:
        if path := self._of_the_script(file):
            is_there = os.access(path, os.F_OK)
            _add(self.present if is_there else self.missing, path)
            if is_there and path.endswith(_DOCUMENTS) and len(self.documents) < _MOST_DOCUMENTS:
                self.documents[path] = None

    def on_listing(self, event: str, args: tuple[Any, ...]) -> None:
        if path := self._of_the_script("." if args[0] is None else args[0]):
            if event.startswith("pathlib"):
                path = os.path.join(path, "*" * event.endswith("rglob") + str(args[1]))
            _add(self.patterns, os.path.join(path, "*") if event.startswith("os.") else path)

    def _of_the_script(self, given: Any) -> str | None:
        self._count += 1
        self.part.on = self._count < _MOST_LOOKS
        if not isinstance(given, (str, bytes, os.PathLike)):
            return None
        path = os.path.abspath(os.fsdecode(given))
        if _NO_CHECKPOINT.search(path) or "\0" in path or len(path) > 1000:
            return None
        frame: Any = sys._getframe()
        for _ in range(_CALLERS):
            if frame.f_code.co_name in _MAKES_FOLDERS or _NOT_THE_SCRIPTS.search(frame.f_code.co_filename):
                return None
            if frame.f_code.co_name == "<module>" or not (frame := frame.f_back):
                break
        return path


def _add(paths: dict[str, None], path: str) -> None:
    paths[path] = None
    if len(paths) > _MOST_KEPT:
        del paths[next(iter(paths))]


looks = Looks()
