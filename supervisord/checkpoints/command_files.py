"""Reading the scripts and configuration files that a command names."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_SCRIPTS = (".sh", ".bash", ".py", ".sbatch", ".slurm", "Makefile")
_LARGEST_DOCUMENT = 1 << 20


def scripts(words: Sequence[str], *folders: str, depth: int = 2) -> dict[str, str]:
    """The shell scripts and Python files that the command names, and those that the shell scripts name."""
    text = re.sub(r"(?m)(?:^|[;&]) *(?:source|\.) +/\S+", "", "\n".join(words))  # a toolkit's set-up starts no training
    names = [*words, *re.findall(r"(?<=[\"'])[^\"'\n]+", text), *re.split(r"[\s;&|()\"']+", text)]
    names += ["Makefile"] * ("make" in names)
    entered = [os.path.join(folders[0], os.path.expanduser(name)) for name in re.findall(r"\bcd +([^\s;&|]+)", text)]
    found: dict[str, str] = {}
    for name in dict.fromkeys(re.sub(r"^.*\$[^/]*/", "", name) for name in names):
        # `$(dirname $0)/inner.sh` leaves `/inner.sh`.
        paths = [os.path.join(folder, each) for each in (name, name.lstrip("/")) for folder in (*folders, *entered)]
        path = next(filter(os.path.isfile, paths), "")
        with contextlib.suppress(OSError):
            if os.path.getsize(path) <= _LARGEST_DOCUMENT:
                script = Path(path).read_text(errors="replace")
                if name.endswith(_SCRIPTS) or re.match(r"#!.*sh\b", script):
                    found[name] = script
                    if depth and not name.endswith(".py"):
                        found.update(scripts([script], *folders, *entered, os.path.dirname(path), depth=depth - 1))
    return found


def document_names(words: Iterable[str]) -> list[str]:
    names = (word.rpartition("=")[2] for word in words)
    return [name for name in names if name.endswith((".yaml", ".yml", ".json", ".toml"))]


def documents(words: Iterable[str], cwd: str) -> dict[str, str]:
    """The configuration files that the command names."""
    found = {}
    for name in document_names(words):
        with contextlib.suppress(OSError, ValueError):
            if os.path.getsize(os.path.join(cwd, name)) <= _LARGEST_DOCUMENT:
                with open(os.path.join(cwd, name), encoding="utf-8-sig") as file:
                    found[name] = file.read()
    return found
