"""Moving bad checkpoints aside and a healthy one back. Nothing of the user's is deleted or overwritten."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainmedic.supervisord.checkpoints import inspect
from trainmedic.supervisord.recovery import ledger
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.recovery.plan import Plan

ASIDE = "trainmedic-set-aside"
_POINTERS = ("latest", "last_checkpoint", "latest.txt", "latest_checkpointed_iteration.txt")


def arrange(plan: Plan, cwd: str, label: str) -> dict[str, str]:
    """Make the disk look as it did when the plan's checkpoint was new. Safe to repeat after a crash."""
    moved = {path: _move_aside(path, cwd, label) for path in plan.set_aside if os.path.lexists(path)}
    if plan.checkpoint:
        for file in inspect.needed_files(plan.checkpoint):
            source = inspect.source_of(file)
            if source and source != file.path:
                if os.path.lexists(file.path):
                    moved[file.path] = _move_aside(file.path, cwd, label, plan.checkpoint.path)
                _put_back(source, file.path)
        _repoint(plan.checkpoint, plan.set_aside, cwd, label)
    return moved


def _move_aside(path: str, cwd: str, label: str, unit: str | None = None) -> str:
    """Out of the checkpoint folder where possible: scripts list that folder to resume and to rotate."""
    folder = os.path.dirname(unit if unit and ledger.is_under(path, unit) else path)
    parent = os.path.dirname(folder)
    can_leave = not ledger.is_under(cwd, folder) and os.access(parent, os.W_OK) and not os.path.ismount(folder)
    base = parent if can_leave else folder
    wanted = os.path.join(base, f".{ASIDE}", label, os.path.relpath(path, base))
    target = next(t for n in itertools.count() if not os.path.lexists(t := f"{wanted}.{n}" if n else wanted))
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.move(path, target)
    if re.search(r"\d", os.path.basename(folder)) and can_leave and not unit:
        with contextlib.suppress(OSError):
            os.rmdir(folder)  # an emptied step_200/ would pass for the newest checkpoint
    return target


def _put_back(source: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        os.link(source, path)
    except OSError:
        temporary = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.trainmedic")
        shutil.copy2(source, temporary)
        os.rename(temporary, path)


def _repoint(checkpoint: Checkpoint, gone: list[str], cwd: str, label: str) -> None:
    """Links and `latest` files that name a checkpoint which was moved aside now name the healthy one."""
    folder, name = os.path.split(checkpoint.path)
    for entry in list(os.scandir(folder)):
        if entry.is_symlink() and os.path.realpath(entry.path) in gone:
            _move_aside(entry.path, cwd, label)
            os.symlink(name, entry.path)
        elif entry.name in _POINTERS and entry.is_file() and entry.stat().st_size < 4096:
            text = Path(entry.path).read_text(errors="surrogateescape").strip()
            names = [os.path.basename(path) for path in gone]
            if os.path.basename(text) in names:
                new = os.path.join(os.path.dirname(text), name)
            elif text.isdecimal() and int(text) in map(_number_in, names) and _number_in(name) is not None:
                new = str(_number_in(name))
            else:
                continue
            _move_aside(entry.path, cwd, label)
            Path(entry.path).write_text(new, errors="surrogateescape")


def _number_in(name: str) -> int | None:
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


def tidy(checkpoints: Sequence[Checkpoint], chosen: Checkpoint | None, is_done: bool) -> None:
    """Remove our own links, and the disk that they hold, but for the few that a restart could still need."""
    held = [c for c in checkpoints if any(file.kept and os.path.exists(file.kept) for file in c.files)]
    held = ledger.of_best_kind([c for c in held if not chosen or c.time <= chosen.time])
    healthy = [c for c in held if c.health == ledger.HEALTHY]
    unstable = [c for c in held if c.health == ledger.UNSTABLE]
    keeping = [] if is_done else [*healthy[-2:], *unstable[-1:], *filter(None, [chosen])]
    needed = {file.kept for checkpoint in keeping for file in checkpoint.files}
    links = {file.kept for checkpoint in checkpoints for file in checkpoint.files if file.kept} - needed
    for folder in {os.path.dirname(link) for link in links if link}:
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                if entry.path not in needed:
                    os.unlink(entry.path)
            os.rmdir(folder)


def kept_inodes(checkpoints: Iterable[Checkpoint]) -> list[tuple[int, int]]:
    inodes = []
    for link in {file.kept for checkpoint in checkpoints for file in checkpoint.files if file.kept}:
        with contextlib.suppress(OSError):
            status = os.stat(link)
            inodes.append((status.st_dev, status.st_ino))
    return inodes


def takes_writes(folder: str, size: int) -> bool:
    existing = next(path for path in (Path(folder), *Path(folder).parents) if path.is_dir())
    trial = existing / f".trainmedic-trial-{os.getpid()}"
    try:
        with trial.open("wb") as file:
            file.write(bytes(64 << 10))  # free space does not show a quota
            os.fsync(file.fileno())
        return shutil.disk_usage(existing).free > 1.2 * size
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            trial.unlink()
