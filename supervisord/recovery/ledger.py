"""The checkpoints that an attempt wrote, from the probe's records of single files."""

from __future__ import annotations

import collections
import dataclasses
import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from trainmedic.supervisord.watch.rank import Record

HEALTHY, UNSTABLE, POISONED, PARTIAL, CORRUPT = "healthy", "unstable", "poisoned", "partial", "corrupt"
# Best first: with optimizer state; weights with a step count; weights alone; what the user started from.
KINDS = RESUMABLE, SNAPSHOT, WEIGHTS, INHERITED = "resumable", "snapshot", "weights", "inherited"


class File(NamedTuple):
    path: str
    size: int
    mtime: int
    kept: str | None = None  # our link to it


@dataclass(frozen=True)
class Checkpoint:
    path: str  # what a script is given to resume from: a file or a folder
    step: int | None
    time: float
    attempt: int
    kind: str
    health: str
    files: tuple[File, ...]
    framework: str | None = None  # the library that the probe can tell to resume from it

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Checkpoint:
        return cls(**{**values, "files": tuple(File(*file) for file in values["files"])})


def of_best_kind(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Exported weights are resumed from only by a job that saves nothing better."""
    finished = [checkpoint.kind for checkpoint in checkpoints if checkpoint.health != PARTIAL]
    best = min(finished, key=KINDS.index, default=None)
    return [checkpoint for checkpoint in checkpoints if checkpoint.kind in (best, INHERITED)]


def is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _replay(records: Iterable[Record]) -> list[Record]:
    """Each file by the name that it ended up with. One that was begun and never finished has no size."""
    steps: dict[int, dict[str, Record]] = {}
    files: dict[str, Record] = {}
    for record in records:
        if record["type"] == "renamed":
            old, new = record.get("old", "\0"), record.get("new", "")
            # A temporary name is renamed within its step. An older file that is renamed later, as
            # last.pt is to previous.pt, keeps the name that it was written for.
            for path in [p for p, r in files.items() if is_under(p, old) and r["step"] == record["step"]]:
                moved = {**files.pop(path), "path": new + path[len(old) :]}
                if is_under(moved.get("unit", ""), old):
                    moved["unit"] = new + moved["unit"][len(old) :]
                files[moved["path"]] = moved
        elif "path" in record:
            files = steps.setdefault(record["step"], {})
            files.pop(record.get("unit", ""), None)
            if record["type"] == "saved" or record["path"] not in files:
                files[record["path"]] = record
    return [record for files in steps.values() for record in files.values()]


def build(records: Iterable[Record], attempt: int, last_step: int | None, pattern: str | None) -> list[Checkpoint]:
    by_step: dict[int, list[Record]] = collections.defaultdict(list)
    for record in _replay(records):
        by_step[record["step"]].append(record)
    folders = collections.Counter(f for files in by_step.values() for f in {os.path.dirname(r["path"]) for r in files})
    found: list[Checkpoint] = []
    for step, files in by_step.items():
        if checkpoint := _one(files, attempt, pattern, folders):
            # Killed between two of its files: no step followed, and it has fewer than any before it.
            counts = [len(earlier.files) for earlier in found if earlier.kind == RESUMABLE] or [0]
            cut_short = step >= (last_step or 0) and len(checkpoint.files) < min(counts) and not checkpoint.framework
            found.append(dataclasses.replace(checkpoint, health=PARTIAL) if cut_short else checkpoint)
    return sorted(found, key=lambda checkpoint: checkpoint.time)


def _one(files: list[Record], attempt: int, pattern: str | None, folders: dict[str, int]) -> Checkpoint | None:
    """The files of one step are one checkpoint."""
    done, unfinished = [r for r in files if "size" in r], [r for r in files if "size" not in r]
    matches = [unit for record in done if (unit := _glob_unit(record["path"], pattern))]
    main = next(filter(None, ([r for r in done if r["kind"] == kind] for kind in KINDS)), [])
    if not (main or matches or unfinished):
        return None
    units = [record for record in done if "unit" in record]
    framework = next((record["framework"] for record in done if "framework" in record), None)
    if matches or units:
        path = min(matches, key=_preference) if matches else min((record["unit"] for record in units), key=len)
    elif main:
        path = min((r["path"] for r in main if r.get("framework") == framework), key=_preference)
        folder = os.path.dirname(path)
        if folders[folder] == 1 and _is_one_checkpoint(folder, done):
            path = folder
    else:
        path = unfinished[0]["path"]
    kind = main[0]["kind"] if main else RESUMABLE
    health = HEALTHY if all(record["calm"] for record in done) else UNSTABLE
    return Checkpoint(
        path,
        files[0]["step"],
        min(record["time"] for record in files),
        attempt,
        RESUMABLE if matches and kind != INHERITED else kind,
        PARTIAL if unfinished else health,
        tuple(File(r["path"], r.get("size", -1), r.get("mtime", -1), r.get("kept")) for r in files),
        framework,
    )


def _is_one_checkpoint(folder: str, files: list[Record]) -> bool:
    """model.pt beside optimizer.pt in step_100/ is one checkpoint; last.pt beside step100.pt is two copies."""
    names = [os.path.basename(r["path"]) for r in files if os.path.dirname(r["path"]) == folder]
    if len(names) < 2 or not re.search(r"\d", os.path.basename(folder)):
        return False
    return not any(re.search(r"last|latest|best|(?:step|epoch|iter)\W?_?\d", name) for name in names)


def _preference(path: str) -> tuple[bool, bool, str]:
    name = os.path.basename(path).lower()
    return "best" in name or "ema" in name, not re.search(r"\d", name), path


def _glob_unit(path: str, pattern: str | None) -> str | None:
    """The file or folder in `path` that the user's pattern names."""
    if not pattern:
        return None
    unit = path if "**" in pattern else "/".join(path.split("/")[: pattern.count("/") + 1])
    return unit if fnmatch.fnmatchcase(unit, pattern.replace("**/", "*")) else None


def mark_proven(checkpoints: Sequence[Checkpoint], safe_step: float) -> list[Checkpoint]:
    """One that was written during a spike is sound if training calmed down again afterwards."""
    return [
        dataclasses.replace(c, health=HEALTHY) if c.health == UNSTABLE and (c.step or 0) <= safe_step else c
        for c in checkpoints
    ]


def mark_poisoned(checkpoints: Sequence[Checkpoint], safe_step: float, safe_time: float) -> list[Checkpoint]:
    """After a divergence: whatever was written once the instability had begun."""

    def is_poisoned(checkpoint: Checkpoint) -> bool:
        return (
            checkpoint.kind != INHERITED
            and checkpoint.time > safe_time
            and (checkpoint.step is None or checkpoint.step > safe_step)
        )

    return [
        dataclasses.replace(c, health=POISONED) if c.health != PARTIAL and is_poisoned(c) else c for c in checkpoints
    ]
