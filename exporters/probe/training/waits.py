"""How much of a step a rank spends on its own work. In synchronous training only that tells a slow rank."""

from __future__ import annotations

import collections
import sys
import time
from typing import Any

from ...protocol.records import Step
from ..patching import Part
from ..tensors.readback import is_readable

_DEVICE_EVERY_SECONDS = 0.05


class Waits:
    """On the CPU: the step without its backward passes and collectives, in which ranks wait for each other.

    A device runs behind the host, so there it is the time between two events: from the end of a step to the
    next backward pass.
    """

    def __init__(self) -> None:
        self.part = Part("waiting time")
        self._depth, self._since, self._waited = 0, 0.0, 0.0
        self._begun: tuple[Any, Any] | None = None
        self._pending: collections.deque[tuple[Any, Any]] = collections.deque(maxlen=64)
        self._next = 0.0

    def enter(self, _: object = None) -> None:
        self._depth += 1
        if self._depth == 1:
            self._since = time.perf_counter()

    def leave(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._waited += time.perf_counter() - self._since

    def before_backward(self) -> None:
        self.enter()
        if self._begun:
            self.part.run(self._close)

    def _close(self) -> None:
        assert self._begun
        (parameter, first), self._begun = self._begun, None
        if is_readable(parameter):
            self._pending.append((first, _mark(parameter.device)))

    def end_step(self, parameter: Any, seconds: float, record: Step) -> None:
        waited, self._waited = self._waited, 0.0
        if parameter.device.type == "cpu" and not sys.modules["torch"].cuda.is_initialized():
            record.own_seconds = round(max(seconds - waited, 0.0), 5)
        elif parameter.device.type != "cpu" and is_readable(parameter):
            while self._pending and self._pending[0][1].query():
                first, second = self._pending.popleft()
                record.own_seconds = first.elapsed_time(second) / 1000
            if time.monotonic() > self._next:
                self._next, self._begun = time.monotonic() + _DEVICE_EVERY_SECONDS, (parameter, _mark(parameter.device))


def _mark(device: Any) -> Any:
    backend = getattr(sys.modules["torch"], device.type)
    event = backend.Event(enable_timing=True)
    event.record(backend.current_stream(device))
    return event
