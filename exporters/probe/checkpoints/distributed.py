"""Checkpoints of torch.distributed.checkpoint, which all ranks write together, often in the background."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any, NamedTuple

from ..patching import FAILED, Call
from ..runs.tracker import runs
from ..tensors import contents
from ..training.steps import steps
from .saves import Moment, listing, saves


class _Save(NamedTuple):
    before: dict[str, int]
    moment: Moment
    is_ours: bool  # to record: the coordinator alone knows when all ranks have written


_under_way: dict[str, _Save] = {}  # by folder
_staged: dict[str, Moment] = {}


def install_writer(module: Any) -> None:
    def before(call: Call) -> None:
        _begin(_folder(call.args[0], None), bool(call.get(1, "is_coordinator")) or not _is_collective(call))

    writer = getattr(module, "_FileSystemWriter", module.FileSystemWriter)
    saves.part.wrap(writer, "set_up_storage_writer", before)
    saves.part.wrap(writer, "write_data", after=_after_writing)
    saves.part.wrap(writer, "finish", after=lambda call, result: _end(_folder(call.args[0], None), result))


def install_async_save(module: Any) -> None:
    def before(call: Call) -> None:
        """The state is this step's, and only this thread may read it off the device."""
        if folder := _folder_of(call):
            _staged[folder] = _now(folder)

    saves.part.wrap(module, "async_save", before)


def install_helper(module: Any) -> None:
    """The helper process is no rank, so the thread that waits for it records its files."""

    def before(call: Call) -> None:
        is_coordinator = call.kwargs.get("no_dist") or not sys.modules["torch"].distributed.get_rank()
        _begin(_folder_of(call), is_coordinator or not _is_collective(call))

    saves.part.wrap(module._AsyncCheckpointProcess, "save", before, lambda call, result: _end(_folder_of(call), result))


def _is_collective(call: Call) -> bool:
    return bool(call.kwargs.get("use_collectives", True))


def _folder(writer: Any, checkpoint_id: Any) -> str | None:
    path = str(checkpoint_id or getattr(writer, "path", ""))
    return os.path.realpath(path) if path and "://" not in path else None


def _folder_of(call: Call) -> str | None:
    return _folder(call.kwargs.get("storage_writer"), call.kwargs.get("checkpoint_id"))


def _now(folder: str) -> Moment:
    if threading.get_ident() != steps.thread:
        return Moment(steps.step, None, steps.health.calm)
    saves.check_counters(contents.counters(None, os.path.join(folder, "")))
    weights = runs.weights()
    steps.part.run(steps.flush)
    return Moment(steps.step, weights, steps.health.calm)


def _begin(folder: str | None, is_ours: bool) -> None:
    if not folder:
        return
    moment = _staged.pop(folder, None) or _now(folder)
    _under_way[folder] = _Save(listing(folder) if is_ours else {}, moment, is_ours)
    saves.shared_folders.add(folder)
    saves.make_room(folder)
    if is_ours:
        saves.announce(folder, step=moment.step)


def _after_writing(call: Call, result: Any) -> None:
    folder = _folder(call.args[0], None)
    if result is FAILED or (folder in _under_way and not _under_way[folder].is_ours):
        _end(folder, FAILED)


def _end(folder: str | None, result: Any) -> None:
    if folder and (save := _under_way.pop(folder, None)):
        saves.shared_folders.discard(folder)
        if save.is_ours and result is not FAILED:
            saves.finish_folder(folder, save.before, save.moment)
