"""A script that updates its weights without torch.optim. An update is known only afterwards, by the changed weights."""

from __future__ import annotations

import itertools
import sys
import weakref
from typing import Any

from ..patching import Part
from ..process import options
from ..runs import sweeps
from ..tensors import fingerprints, graphs
from ..tensors.readback import is_readable

_WATCHED, _VALUES = 2, 32  # tensors, and values of each
_RATES = ("lr", "learning_rate", "LR", "LEARNING_RATE")


class ManualOptimizer:
    """Stands in for the optimizer that the script does not have. It keeps no tensor alive."""

    def __init__(self, parameters: list[Any]) -> None:
        self._references = [weakref.ref(parameter) for parameter in parameters]
        self.state: dict[Any, Any] = {}
        self.defaults = {"lr": _rate()}
        self.first_weights = fingerprints.of_optimizers([self])
        self.stack = sweeps.here()

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        alive = (reference() for reference in self._references)
        return [{"params": [parameter for parameter in alive if parameter is not None], "lr": self.defaults["lr"]}]

    def nearest(self) -> list[Any]:
        """To the loss."""
        alive = (reference() for reference in self._references[:_WATCHED])
        return [parameter for parameter in alive if parameter is not None]

    def holds(self, tensor: Any) -> bool:
        return any(reference() is tensor for reference in self._references)


class ManualUpdates:
    def __init__(self) -> None:
        self.part = Part("manual updates")
        self.optimizer: ManualOptimizer | None = None
        self._before: tuple[list[int], list[Any]] | None = None  # versions and values, at the last backward pass
        self._counts_versions = False  # an update through `.data` leaves a tensor's version as it is

    def before_backward(self, loss: Any) -> None:
        if not (self.optimizer and self.optimizer.holds(next(_trained(loss), None))):
            parameters = list(_trained(loss))
            self.optimizer, self._counts_versions = ManualOptimizer(parameters) if parameters else None, False
        if self.optimizer:
            self.optimizer.defaults["lr"] = _rate()
            self._before = self._state(self.optimizer)

    def finished_update(self) -> ManualOptimizer | None:
        """If the weights have changed since the last backward pass. After an attack or a saliency map they have not."""
        if not (self.optimizer and self._before):
            return None
        versions, values = self._state(self.optimizer)
        if len(versions) != len(self._before[0]) or (versions, values) == self._before:
            return None
        self._counts_versions, self._before = versions != self._before[0], None
        return self.optimizer

    def _state(self, optimizer: ManualOptimizer) -> tuple[list[int], list[Any]]:
        watched = optimizer.nearest()
        read = () if self._counts_versions else filter(is_readable, watched)
        return [each._version for each in watched], [each.detach().reshape(-1)[:_VALUES].tolist() for each in read]


def _trained(loss: Any) -> Any:
    """The model's parameters, nearest to the loss first. A script with no model trains plain tensors."""
    kind = sys.modules["torch"].nn.Parameter
    parameters = (leaf for leaf in graphs.leaves(loss) if isinstance(leaf, kind))
    first = next(parameters, None)
    return graphs.leaves(loss) if first is None else itertools.chain([first], parameters)


def _rate() -> float | None:
    """The script's own variable, which it may lower as it goes; or else its option."""
    scopes = [vars(sys.modules["__main__"]), *(values for _, values in options.parsers)]
    return next((float(scope[n]) for scope in scopes for n in _RATES if type(scope.get(n)) in (int, float)), None)


manual_updates = ManualUpdates()
