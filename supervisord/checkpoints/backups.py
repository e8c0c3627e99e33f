"""Keeping what earlier attempts wrote, in any format, from being lost to a restart. This only looks."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Sequence
from typing import NamedTuple

from ...exporters.protocol.checkpoints import LARGEST_COPY
from ..model.checkpoint import is_step_folder
from . import custody, inspect
from .custody import Move, MoveAction, identity_of

_MOST_COPIED = 2 << 30
_BLOCK = 1 << 20


class Search(NamedTuple):
    linked: Sequence[str]  # only the probe's processes write these, and it keeps them from writing through a link
    named: Sequence[str]
    folders: Sequence[str]  # to look through for what else has been written
    since: float
    skip: str
    cwd: str
    label: str
    leaving: Sequence[str] = ()  # files that need no backup


def moves_for(search: Search) -> list[Move]:
    """A copy where that is cheap: a program without the probe would write through a link."""
    found = (entry.path for entry in inspect.new_files(search.folders, search.since, search.skip))
    moves, room = [], min(_MOST_COPIED, shutil.disk_usage(search.cwd).free // 8)
    linked, leaving = set(search.linked), set(search.leaving)
    for path in dict.fromkeys([*search.linked, *search.named, *map(os.path.realpath, found)]):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if (
                stat.S_ISREG(status.st_mode)
                and status.st_size
                and path not in leaving
                and (os.access(path, os.W_OK) or os.access(os.path.dirname(path), os.W_OK))
                and not path.startswith(search.skip + "/jobs/")
            ):
                is_copied = path not in linked and status.st_size <= min(room, LARGEST_COPY)
                room -= status.st_size * is_copied
                place = custody.free_place(path, search.cwd, search.label)
                moves.append(Move(MoveAction.COPY if is_copied else MoveAction.LINK, path, place, identity_of(path)))
    return moves


def needless(moves: Sequence[Move]) -> list[Move]:
    """Dropping the backups whose content is still at the start of their file."""
    drops = [Move(MoveAction.DROP, move.target, "") for move in moves if identity_of(move.target) and _is_intact(move)]
    return drops + [Move(MoveAction.PRUNE, move.target, "") for move in moves]


def _is_intact(move: Move) -> bool:
    if custody.is_still(move.source, move.identity):
        return True
    with contextlib.suppress(OSError), open(move.source, "rb") as now, open(move.target, "rb") as before:
        if os.path.sameopenfile(now.fileno(), before.fileno()):
            return True
        while block := before.read(_BLOCK):
            if now.read(len(block)) != block:
                return False
        return True
    return False


def restoring(request: tuple[Sequence[Move], str, str]) -> list[Move]:
    """Putting backups back, given with the job's directory and a label. What has their names by now is moved aside."""
    backups, cwd, label = request
    moves = []
    for backup in (backup for backup in backups if identity_of(backup.target)):
        if now := identity_of(backup.source):
            moves.append(Move(MoveAction.RENAME, backup.source, custody.free_place(backup.source, cwd, label), now))
        moves.append(Move(MoveAction.RENAME, backup.target, backup.source, identity_of(backup.target)))
    return moves


def setting_aside(request: tuple[Sequence[str], float, str, str]) -> list[Move]:
    """The files that an aborted attempt has made, given with its start, the job's directory and a label."""
    paths, since, cwd, label = request
    made = {path: identity for path in paths if (identity := identity_of(path)) and identity[3] / 1e9 >= since - 1}
    moves = [Move(MoveAction.RENAME, path, custody.free_place(path, cwd, label), made[path]) for path in made]
    folders = {folder for path in made for folder in (os.path.dirname(path), os.path.dirname(os.path.dirname(path)))}
    return moves + [Move(MoveAction.REMOVE_FOLDER, each, "") for each in sorted(folders)[::-1] if is_step_folder(each)]


def grown(moves: Sequence[Move]) -> list[str]:
    """The files that have been appended to since their backup."""
    sizes = ((move, identity_of(move.source)) for move in moves)
    return [
        move.source for move, now in sizes if now and move.identity and now[2] > move.identity[2] and _is_intact(move)
    ]


def remaining(moves: Sequence[Move]) -> dict[str, str]:
    return {move.source: move.target for move in moves if identity_of(move.target)}
