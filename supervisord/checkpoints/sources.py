"""Finding and reading the code, the settings and the data that a job depends on. This only looks."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import itertools
import os
import shutil
import stat
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Tuple

from ...exporters.protocol import pins
from ...exporters.protocol.checkpoints import SUFFIXES

Stamp = Tuple[int, int, int]
LARGEST_SOURCE, MOST_BYTES = 1 << 20, 96 << 20
LARGEST_HASHED = 256 << 20
_MOST_ENTRIES, _MOST_IN_A_FOLDER, _MOST_SECONDS = 100_000, 10_000, 5.0
_GLANCE = 500  # entries of a folder, after which one that has shown no code is taken for data
_NOT_THE_PROJECTS = {"__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs"}
_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_SAMPLES, _SAMPLE_BYTES = 256, 1 << 16
_LEAST_SAMPLES, _NO_SAMPLES = 16, ("", ".py", ".sh", ".yaml", ".yml", ".toml", ".md", ".log", ".out", ".err")
_GIT_SECONDS, _LARGEST_DIFF = 5, 256 << 10


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamps(paths: Iterable[str]) -> dict[str, Stamp]:
    """Of those that exist."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[path] = _stamp(os.stat(path))
    return found


def siblings(path: str, most: int) -> dict[str, Stamp]:
    """The other files of its kind in its folder, unless there are too many to be a split."""
    folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        found = [each.path for each in itertools.islice(listing, _GLANCE) if os.path.splitext(each.name)[1] == suffix]
        return stamps(each for each in found if each != path and os.path.isfile(each)) if len(found) <= most else {}
    return {}


def project_of(folder: str) -> str:
    """The repository that it is in, unless that is someone's whole home."""
    top = folder = os.path.realpath(folder)
    while top not in ("/", os.path.expanduser("~")):
        if os.path.exists(os.path.join(top, ".git")):
            return top
        top = os.path.dirname(top)
    return folder


def _walk(roots: Sequence[str], code: tuple[str, ...], kinds: tuple[str, ...], skip: str) -> Iterator[str]:
    """Nearest first, so that a limit cuts off what is least likely to matter."""
    waiting, seen, count = collections.deque(roots), {skip}, 0
    deadline = time.monotonic() + _MOST_SECONDS
    while waiting and count < _MOST_ENTRIES and time.monotonic() < deadline:
        if (folder := waiting.popleft()) in seen:
            continue
        seen.add(folder)
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, _GLANCE))
            if folder in roots or any(entry.name.endswith(code) for entry in entries):
                entries += itertools.islice(listing, _MOST_IN_A_FOLDER)
            elif len(entries) == _GLANCE and not all(entry.name.endswith(kinds) for entry in entries):
                continue
            count, names = count + len(entries), {entry.name for entry in entries}
            if names & _OF_AN_ENVIRONMENT and folder not in roots:
                continue
            is_output = folder not in roots and any(name.endswith(SUFFIXES) for name in names)
            for entry in entries:
                if entry.path.endswith(code if is_output else kinds):
                    yield entry.path
                elif (
                    entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _NOT_THE_PROJECTS
                ):
                    waiting.append(entry.path)


def read_project(
    folders: Sequence[str], named: Sequence[str], code: tuple[str, ...], kinds: tuple[str, ...], skip: str
) -> dict[str, tuple[Stamp, bytes]]:
    """The small files that are `named`, and those of these `kinds` in the folders' projects."""
    roots = list(dict.fromkeys([*map(os.path.realpath, folders), *map(project_of, folders)]))
    real = (os.path.join(os.path.realpath(folder), name) for folder, name in map(os.path.split, named))
    found, room = {}, MOST_BYTES
    for path in itertools.chain(real, _walk(roots, code, kinds, os.path.realpath(skip))):
        if path not in found and (file := _read(path, min(LARGEST_SOURCE, room))):
            found[path], room = file, room - len(file[1])
    return found


def _read(path: str, most: int) -> tuple[Stamp, bytes] | None:
    with contextlib.suppress(OSError, ValueError):
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it may be a named pipe
        try:
            status = os.fstat(file)
            if stat.S_ISREG(status.st_mode) and status.st_size <= most:
                return _stamp(status), os.read(file, status.st_size)
        finally:
            os.close(file)
    return None


def read(paths: Iterable[str]) -> dict[str, tuple[Stamp, bytes]]:
    return {path: file for path in paths if (file := _read(path, pins.LARGEST_COPY))}


def digests(paths: Iterable[str]) -> dict[str, tuple[Stamp, str]]:
    """Of files, and of folders, whose paths end in a slash."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            found[path] = _of_folder(path) if path.endswith("/") else _of_file(path)
    return found


def _of_file(path: str) -> tuple[Stamp, str]:
    """A very large file is known by samples of it."""
    with open(path, "rb") as file:
        digest, stamp = hashlib.sha256(), _stamp(os.fstat(file.fileno()))
        stride = _SAMPLE_BYTES if stamp[0] <= LARGEST_HASHED else stamp[0] // _SAMPLES
        for offset in range(0, stamp[0], stride):
            digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, offset))
    return stamp, digest.hexdigest()[:32]


def _of_folder(path: str) -> tuple[Stamp, str]:
    """By the names of its samples or shards: the files of any kind of which it has many."""
    stamp, kinds = _stamp(os.stat(path)), collections.defaultdict(list)
    for name in os.listdir(path):
        kinds[os.path.splitext(name)[1]].append(name)
    many = (names for kind, names in kinds.items() if len(names) >= _LEAST_SAMPLES and kind not in _NO_SAMPLES)
    return stamp, pins.digest_of(os.fsencode("/".join(sorted(itertools.chain.from_iterable(many)))))


def ends(paths: Iterable[str]) -> dict[str, tuple[int, str]]:
    """Each file's size, and a digest of its last bytes."""
    found = {}
    for path, (size, *_) in stamps(paths).items():
        with contextlib.suppress(OSError), open(path, "rb") as file:
            tail = os.pread(file.fileno(), min(size, pins.TAIL_BYTES), max(size - pins.TAIL_BYTES, 0))
            found[path] = size, pins.digest_of(tail)
    return found


def git_state(folder: str, path: str) -> tuple[str | None, bytes]:
    """The commit, and what differs from it."""
    program = shutil.which("git", path=f"{path}:{os.defpath}")
    if not (program and os.path.exists(os.path.join(project_of(folder), ".git"))):
        return None, b""
    env = {"PATH": os.defpath, "GIT_OPTIONAL_LOCKS": "0", "HOME": os.path.expanduser("~")}

    def git(*words: str) -> bytes:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = [program, "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *words]
            return subprocess.run(command, cwd=folder, env=env, capture_output=True, timeout=_GIT_SECONDS).stdout
        return b""

    commit = git("rev-parse", "--verify", "--quiet", "HEAD").decode(errors="replace").strip()
    diff = git("diff-index", "--patch", "--no-ext-diff", "--no-textconv", "--no-color", "HEAD") if commit else b""
    return commit or None, diff[:_LARGEST_DIFF]
