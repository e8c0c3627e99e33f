"""Saving the last finished step from one rank, when there will be no further step."""

from __future__ import annotations

import contextlib
import sys

from ...protocol.records import ExtraSave
from ...protocol.saving import Refusal, SaveKind
from ..channel import channel
from ..checkpoints.saves import saves
from ..training.steps import steps
from . import rescue_file, writing
from .marks import Mark
from .position import board
from .saver import Saver


class _NotSavedError(Exception):
    """The next rank of the node gets its turn."""


def rescue(saver: Saver | None, mark: Mark | None, or_to_a_file: bool = True) -> None:
    """By the framework's own save where the mark still holds, and else into the rescue file."""
    if steps.is_updating or not writing.is_whole_here() or (saver and saver.owner is not None and saver.is_sharded()):
        return
    if mark and mark.device is not None and mark.device.type != "cpu":
        getattr(sys.modules["torch"], mark.device.type).set_device(mark.device)  # each thread has its own
    can_resume = saver and mark and saver.owner is not None and saver.can_rescue() and mark.holds()
    with contextlib.suppress(_NotSavedError), board.turn(steps.finished) as is_first:
        if not is_first:
            return
        if not writing.is_healthy():
            channel.send(ExtraSave(0, SaveKind.RESCUE_FILE, steps.finished, refusal=Refusal.UNHEALTHY))
            return
        if saver and mark and can_resume and writing.report(0, saver.kind, lambda: writing.alone(saver, mark), True):
            return
        is_saved_already = saves.saved_at == steps.finished
        if not (is_saved_already or (or_to_a_file and writing.report(0, SaveKind.RESCUE_FILE, rescue_file.write))):
            raise _NotSavedError
