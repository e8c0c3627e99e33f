"""Getting numbers off the device without making the training thread wait for it."""

from __future__ import annotations

import collections
import sys
from typing import Any, Callable, Dict, List

Numbers = Dict[str, List[float]]
_ASYNC_DEVICES = ("cuda", "npu", "xpu", "musa", "mlu")
_MOST_PENDING = 256


def is_readable(tensor: Any) -> bool:
    """False on lazy devices such as XLA, for tracing's stand-in tensors, and while a graph is captured."""
    if type(tensor).__name__ in ("FakeTensor", "FunctionalTensor", "DTensor"):
        return False
    kind = tensor.device.type
    if kind == "cpu":
        return True
    if kind not in _ASYNC_DEVICES:
        return False
    capturing = getattr(getattr(sys.modules["torch"], kind), "is_current_stream_capturing", None)
    return not (capturing and capturing())


def snapshot(value: Any) -> Any:
    """A one-element value as it is now: a float, or a copy on its device. None if it cannot be read."""
    if value is None or isinstance(value, (int, float)):
        return value
    if type(value) is sys.modules["torch"].Tensor and getattr(value, "is_cpu", False):
        return float(value.item())
    if not is_readable(value):
        return None
    if value.device.type == "cpu":
        return float(value.item())
    return value.detach().to(dtype=sys.modules["torch"].float32, copy=True).reshape(1)


class Readback:
    """Hands each batch of values to its callback, in order, once the device has copied them out."""

    def __init__(self) -> None:
        self._pending: collections.deque[tuple[Numbers, list[Any], Callable[[Numbers], None]]]
        self._pending = collections.deque(maxlen=_MOST_PENDING)

    def submit(self, values: list[tuple[str, Any]], done: Callable[[Numbers], None]) -> None:
        numbers: Numbers = {}
        by_device: dict[Any, list[tuple[str, Any]]] = {}
        for name, value in values:
            if isinstance(value, (int, float)):
                numbers.setdefault(name, []).append(value)
            else:
                by_device.setdefault(value.device, []).append((name, value))
        if by_device or self._pending:
            self._pending.append((numbers, [_start_copy(*item) for item in by_device.items()], done))
            self.poll()
        else:
            done(numbers)

    def poll(self) -> None:
        while self._pending and all(event.query() for _, _, event in self._pending[0][1]):
            numbers, copies, done = self._pending.popleft()
            for names, host, _ in copies:
                for name, number in zip(names, host.tolist()):
                    numbers.setdefault(name, []).append(number)
            done(numbers)


def _start_copy(device: Any, values: list[tuple[str, Any]]) -> tuple[list[str], Any, Any]:
    torch = sys.modules["torch"]
    backend = getattr(torch, device.type)
    joined = torch.cat([value.reshape(-1) for _, value in values])
    host = torch.empty(joined.shape, dtype=joined.dtype, device="cpu", pin_memory=True)
    host.copy_(joined, non_blocking=True)
    event = backend.Event()
    event.record(backend.current_stream(device))
    return [name for name, value in values for _ in range(value.numel())], host, event
