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

from ...exporters.protocol.runs import Save

if TYPE_CHECKING:
    from .rank import Record

HEALTHY, UNSTABLE, POISONED, PARTIAL, CORRUPT = "healthy", "unstable", "poisoned", "partial", "corrupt"
# Best first: with optimizer state; weights with a step count; weights alone; what the user started from.
KINDS = RESUMABLE, SNAPSHOT, WEIGHTS, INHERITED = "resumable", "snapshot", "weights", "inherited"
# Roles of files that were written in a checkpoint's step, and are no part of it.
SIDECAR, DATA = "sidecar", "data"
_STEP_FOLDER = re.compile(r"(?:^|step|epoch|iter|checkpoint|ckpt|\bep)[\W_s]*\d+", re.IGNORECASE)


class File(NamedTuple):
    path: str
    size: int
    mtime: int
    kept: str | None = None  # our link to it
    role: str = ""
    until: int | None = None  # the step at which the script removed it
    inode: int | None = None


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
    run: str | None = None
    save: Save | None = None
    best_loss: float | None = None  # of the run until then

    @property
    def is_own(self) -> bool:
        """The job wrote it, and was not started from it."""
        return self.kind != INHERITED

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Checkpoint:
        save = Save(*values["save"]) if values.get("save") else None
        return cls(**{**values, "files": tuple(File(*file) for file in values["files"]), "save": save})


def of_best_kind(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Exported weights are resumed from only by a job that saves nothing better."""
    finished = [checkpoint.kind for checkpoint in checkpoints if checkpoint.health != PARTIAL]
    best = min(finished, key=KINDS.index, default=None)
    return [checkpoint for checkpoint in checkpoints if checkpoint.kind in (best, INHERITED)]


def is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def is_step_folder(folder: str) -> bool:
    """Such as step_200 or checkpoint-30, and unlike exp1."""
    return bool(_STEP_FOLDER.search(os.path.basename(folder)))


def files_at(line: Sequence[Checkpoint], chosen: Checkpoint) -> list[File]:
    """Each name that the run had saved by then and not removed, with its content of that step."""
    earlier = [checkpoint for checkpoint in line if checkpoint.time < chosen.time]
    newest = {file.path: file for checkpoint in (*earlier, chosen) for file in checkpoint.files if file.size >= 0}
    return [
        file
        for file in newest.values()
        if file.until is None or file.until > (chosen.step or 0) or file in chosen.files
    ]


def _replay(records: Iterable[Record]) -> list[Record]:
    """Each file by the name that it ended up with. One that was begun and never finished has no size."""
    steps: dict[tuple[str | None, int], dict[str, Record]] = {}
    removed: dict[str | None, int] = {}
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
        elif record["type"] == "removed":
            removed[record["kept"]] = record["step"]
        elif "path" in record:
            files = steps.setdefault((record.get("run"), record["step"]), {})
            files.pop(record.get("unit", ""), None)
            if record["type"] == "saved" or record["path"] not in files:
                first = files.get(record["path"], {})  # only a step's first file comes with the fingerprint
                files[record["path"]] = {**({"weights": first["weights"]} if "weights" in first else {}), **record}
    return [
        {**record, "until": removed.get(record.get("kept"))} for files in steps.values() for record in files.values()
    ]


def build(records: Iterable[Record], attempt: int, last_step: int | None, pattern: str | None) -> list[Checkpoint]:
    """`last_step` is the newest run's."""
    by_step: dict[tuple[str | None, int], list[Record]] = collections.defaultdict(list)
    for record in _replay(records):
        by_step[record.get("run"), record["step"]].append(record)
    folders = collections.Counter(
        f for files in by_step.values() for f in {os.path.dirname(r["path"]) for r in files if not _role(r)}
    )
    found: list[Checkpoint] = []
    for index, ((run, step), files) in enumerate(by_step.items(), 1):
        if checkpoint := _one(files, attempt, pattern, folders):
            # Killed between two of its files: no step followed, and it has fewer than any before it.
            is_last = index == len(by_step) and step >= (last_step or 0) and not checkpoint.framework
            counts = [_count(c) for c in found if c.kind == RESUMABLE and c.run == run] if is_last else []
            cut_short = _count(checkpoint) < min(counts, default=0)
            found.append(dataclasses.replace(checkpoint, health=PARTIAL) if cut_short else checkpoint)
    return sorted(found, key=lambda checkpoint: checkpoint.time)


def _role(record: Record) -> str:
    return SIDECAR if record.get("is_extra") else record["kind"] if record.get("kind") in (SIDECAR, DATA) else ""


def _count(checkpoint: Checkpoint) -> int:
    return sum(not file.role for file in checkpoint.files)


def _save(done: list[Record]) -> Save | None:
    """By the lowest rank that noted its weights."""
    noted = min((record for record in done if record.get("weights")), key=lambda r: r["rank"], default=None)
    if noted is None:
        return None
    counters = {name: n for r in done if r["rank"] == noted["rank"] for name, n in r.get("counters", {}).items()}
    return Save(noted["step"], noted["rank"], noted["weights"], counters)


def _one(files: list[Record], attempt: int, pattern: str | None, folders: dict[str, int]) -> Checkpoint | None:
    """The files of one step are one checkpoint."""
    done = [r for r in files if "size" in r and not _role(r)]
    unfinished = [r for r in files if "size" not in r and not (done and _role(r))]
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
        min(record["time"] for record in done + unfinished),
        attempt,
        RESUMABLE if matches and kind != INHERITED else kind,
        PARTIAL if unfinished else health,
        tuple(_file(record, _role(record) if done else "") for record in files),
        framework,
        files[0].get("run"),
        _save(done),
        next((record.get("best_loss") for record in done), None),
    )


def _file(record: Record, role: str) -> File:
    size, mtime = record.get("size", -1), record.get("mtime", -1)
    return File(record["path"], size, mtime, record.get("kept"), role, record["until"], record.get("inode"))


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


def mark_worse(checkpoints: Sequence[Checkpoint], since: int) -> list[Checkpoint]:
    """Those that were written once the loss had begun to lose what it had gained."""
    return [
        dataclasses.replace(c, health=UNSTABLE) if c.health == HEALTHY and c.is_own and (c.step or 0) >= since else c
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
