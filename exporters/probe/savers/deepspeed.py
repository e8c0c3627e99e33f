"""A loop of the script's own, with DeepSpeed's engine. Its data position is the script's, so no resume is claimed."""

from __future__ import annotations

import os
from typing import Any

from ...protocol import saving
from ...protocol.saving import SaveKind
from ..patching import FAILED, Call, Part
from ..saving.boundaries import boundaries
from ..saving.saver import Saver

_part = Part("DeepSpeed saves")


class DeepSpeedSaver(Saver):
    kind, precedence = SaveKind.LOADABLE, 1
    folder = "."  # of the script's own saves

    def models(self) -> list[Any]:
        return [self.owner.module]

    def is_sharded(self) -> bool:
        """Even without ZeRO, its save is a collective."""
        return bool(self.owner.world_size > 1)

    def parent_folder(self) -> str:
        return self.folder

    def path_in(self, folder: str) -> str:
        return os.path.join(folder, f"step-{self.owner.global_steps}")

    def save(self, path: str) -> None:
        self.owner.save_checkpoint(path)


def _after_init(call: Call, result: Any) -> None:
    if result is not FAILED and call.args[0].optimizer is not None:
        boundaries.use(DeepSpeedSaver(call.args[0]))


def _before_step(call: Call) -> None:
    call.note = call.args[0].global_steps


def _after_step(call: Call, result: Any) -> None:
    if result is not FAILED and call.args[0].global_steps != call.note and boundaries.saver_of(call.args[0]):
        boundaries.reach()


def _before_save(call: Call) -> None:
    if (saver := boundaries.saver_of(call.args[0])) and not saving.is_extra(folder := str(call.get(1, "save_dir"))):
        saver.folder = os.path.realpath(folder)


def install(module: Any) -> None:
    engine = module.DeepSpeedEngine
    _part.wrap(engine, "__init__", after=_after_init)
    _part.wrap(engine, "step", _before_step, _after_step)
    _part.wrap(engine, "save_checkpoint", _before_save)
