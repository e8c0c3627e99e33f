"""A script that updates its weights without torch.optim has no steps that we see. Its losses can still show a ruin."""

from __future__ import annotations

import math
from typing import Any

from ...protocol.records import RunEnded, RunSeen, Step
from ..channel import channel
from ..health.losses import LossLevel
from ..patching import Part
from ..process import identity, program
from ..runs import tracker
from ..tensors import fingerprints, graphs
from ..tensors.readback import Numbers, Readback

_SAMPLED_AT = (1, 16, 128)  # backward passes


class ManualUpdates:
    def __init__(self) -> None:
        self.part = Part("manual updates")
        self._level, self._readback = LossLevel(None, None), Readback()
        self._passes = self._read = 0
        self._first_weights: list[Any] = []
        self._is_training = False  # an attack or a saliency map has backward passes too

    def on_backward(self, loss: Any, value: Any) -> None:
        self._passes += 1
        if self._passes in _SAMPLED_AT and not self._is_training:
            weights = [fingerprints.of_tensor(each) for each in graphs.nearest_parameters(loss)]
            self._first_weights = self._first_weights or weights
            self._is_training = weights != self._first_weights
            self._level.is_cross_entropy = graphs.is_cross_entropy(loss)
        if value is not None:
            self._readback.submit([("loss", value)], self._add)

    def _add(self, numbers: Numbers) -> None:
        self._read += 1
        if math.isfinite(loss := numbers["loss"][0]):
            self._level.add(self._read, loss, None)

    def at_exit(self) -> None:
        self._readback.poll()
        worse = self._level.worse()
        if self._is_training and worse and worse.is_ruined and not tracker.is_rewarded():
            self._is_training, run = False, f"{program.own_id()}/0"
            identity.announce()
            channel.send(tracker.with_command(RunSeen(run, True)))
            channel.send(RunEnded(run, Step(self._read, worse=worse)))


manual_updates = ManualUpdates()
