"""Lowering the learning rate that an update really uses.

A checkpoint restores the old rate over a lowered `--lr`. So each group's rate is scaled only while the optimizer's own
code runs. The script, its closure, its hooks, its schedulers and its checkpoints see the unscaled rate, and the factor
can never be applied twice.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from typing import Any, Callable

from ...protocol.records import Adjustment, Applied
from ..channel import channel, settings
from ..patching import Call, Part
from ..tensors.optimizers import groups_of


class LearningRate:
    def __init__(self) -> None:
        self.scale = 1.0  # of the run that steps
        self._part = Part("learning rate")
        self._wrapped: weakref.WeakSet[type] = weakref.WeakSet()
        self._sets_its_own: weakref.WeakSet[type] = weakref.WeakSet()  # scaling such an optimizer would compound
        self._optimizer: Any = None  # only within its step
        self._changes: list[tuple[int, Any, Any]] = []  # a group's index, its rate, and the scaled one
        self._used: Any = None
        self._is_confirmed = False

    def on_new_optimizer(self, optimizer: Any) -> None:
        """A subclass that calls `super().step()` is the script's code, and may set the rate there."""
        if any(run.lr_scale != 1 for run in settings.runs.values()):
            kinds = [kind for kind in type(optimizer).__mro__ if "step" in vars(kind)][:-1]
            kind = next((kind for kind in kinds if not _calls_super(kind)), type(optimizer))
            if kind not in self._wrapped:
                self._wrapped.add(kind)
                self._part.wrap(kind, "step", self._before_step)

    def take_used(self) -> Any:
        """The first group's rate in the newest update, if it was to be scaled."""
        used, self._used = self._used, None
        return used

    def _before_step(self, call: Call) -> None:
        if self.scale == 1.0:
            return
        optimizer, is_outermost = call.args[0], self._optimizer is None
        shielded = self._shield_hooks(optimizer)

        def leave() -> None:
            for hooks, key, hook in shielded:
                if key in hooks:
                    hooks[key] = hook
            if is_outermost:
                self._end_update()
                self._optimizer = None

        call.undo = leave
        if is_outermost:
            self._optimizer = optimizer
            if callable(closure := call.get(1, "closure")):
                call.set(1, "closure", self._before_update(closure))
            self._apply()

    def _shield_hooks(self, optimizer: Any) -> list[tuple[Any, Any, Any]]:
        shielded = []
        module = sys.modules["torch.optim.optimizer"]
        for when, shield in (("pre", self._before_update), ("post", self._after_update)):
            own = getattr(optimizer, f"_optimizer_step_{when}_hooks", {})
            for hooks in (own, getattr(module, f"_global_optimizer_{when}_hooks", {})):
                for key, hook in list(hooks.items()):
                    shielded.append((hooks, key, hook))
                    hooks[key] = shield(hook)
        return shielded

    def _before_update(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def unscaled(*args: Any, **kwargs: Any) -> Any:
            self._put_back()
            result = function(*args, **kwargs)
            self._apply()
            return result

        return unscaled

    def _after_update(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def unscaled(*args: Any, **kwargs: Any) -> Any:
            self._end_update()
            return function(*args, **kwargs)

        return unscaled

    def _apply(self) -> None:
        groups = groups_of(self._optimizer)
        if type(self._optimizer) not in self._sets_its_own and not self._changes:
            self._changes = [
                (i, g["lr"], g["lr"] * self.scale) for i, g in enumerate(groups) if g.get("lr") is not None
            ]
            for index, _, scaled in self._changes:
                groups[index]["lr"] = scaled
        self._used = groups[0].get("lr")

    def _put_back(self) -> bool:
        """Returns whether every scaled rate was still in its place."""
        groups, changes, self._changes = groups_of(self._optimizer), self._changes, []
        held = [
            (index, rate) for index, rate, scaled in changes if groups[index:] and groups[index].get("lr") is scaled
        ]
        for index, rate in held:
            groups[index]["lr"] = rate
        return len(held) == len(changes)

    def _end_update(self) -> None:
        if not self._changes:
            return
        if not self._put_back():
            self._sets_its_own.add(type(self._optimizer))
            self._used = groups_of(self._optimizer)[0].get("lr")
        elif not self._is_confirmed:
            self._is_confirmed = True
            channel.send(Applied(Adjustment.LR_SCALE, self.scale))


def _calls_super(kind: type) -> bool:
    code = getattr(inspect.unwrap(vars(kind)["step"]), "__code__", None)
    return code is not None and {"super", "step"} <= set(code.co_names)


learning_rate = LearningRate()
