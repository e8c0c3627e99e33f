"""The boundaries between steps, as the framework that trains reports them."""

from __future__ import annotations

from typing import Any, Callable

from ...protocol.records import CanSave
from ...protocol.saving import SaveKind
from ..channel import channel, settings
from ..patching import Part
from ..process import identity
from ..training.steps import steps
from . import needs
from .marks import Mark
from .position import board
from .saver import Saver


class Boundaries:
    def __init__(self) -> None:
        self.saver: Saver | None = None
        self.count = 0  # the same on all ranks
        self.at_first: list[Callable[[], None]] = []  # of each saver
        self.waiting: list[Callable[[], None]] = []  # each is called at every boundary, for as long as it is listed
        self._marking, self._sizing = Part("step marks"), Part("size of a save")
        self._mark: Mark | None = None
        self._marks = 0
        self._told: SaveKind | None = None

    @property
    def kind(self) -> SaveKind:
        return SaveKind.SIGNAL if settings.save_signal else self.saver.kind if self.saver else SaveKind.RESCUE_FILE

    @property
    def mark(self) -> Mark | None:
        return self._mark if self._marking.on else None

    def use(self, saver: Saver) -> None:
        known = self.saver
        if not settings.save_signal and (not known or known.owner is None or saver.precedence >= known.precedence):
            self.saver, self._mark, self._told = saver, None, None

    def saver_of(self, owner: Any) -> Any:
        return self.saver if self.saver and self.saver.owner is owner else None

    def leave(self, owner: Any) -> None:
        """Its training is over."""
        if self.saver_of(owner):
            self.saver = self._mark = self._told = None

    def after_step(self) -> None:
        """A plain loop shows no better place."""
        if not self.saver:
            self._reach()

    def take_mark(self) -> None:
        """The step has ended as far as the framework's save is concerned, though the ranks may not all stop here."""
        if self.saver and steps.is_between_steps:
            self._marking.run(self._take_mark, self.saver)

    def _take_mark(self, saver: Saver) -> None:
        if not saver.is_sharded():
            self._mark, self._marks = self._mark or Mark(saver), self._marks + 1
            self._mark.take(self._marks)
            if identity.world_size() > 1:
                board.publish(self._marks, self._mark.step, self._mark.position)

    def drop_mark(self) -> None:
        """The framework is about to change what no mark can put back."""
        if self._mark:
            self._mark.drop()

    def before_evaluation(self) -> None:
        if self._mark and self._mark.is_newest:
            self._marking.run(self._mark.before_evaluation)

    def reach(self) -> None:
        if self.saver and steps.is_between_steps:
            self.take_mark()
            self._reach()

    def _reach(self) -> None:
        self.count += 1
        if self._told is None or (self.saver and self._told is not self.saver.kind):
            self._told = self.kind
            for action in self.at_first:
                action()
            channel.send(CanSave(self.kind, 0 if channel.rank else self._sizing.run(needs.size, self.saver) or 0))
        if self.waiting:
            for action in list(self.waiting):
                action()


boundaries = Boundaries()
