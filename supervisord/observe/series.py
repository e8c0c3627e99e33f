"""The little of a rank's history that the checks need, kept as its records arrive."""

import itertools
import math
import statistics
from collections import deque
from typing import Any

_WINDOW = 24
_MOST_SAMPLES = 8
_BLOCK = 20
_LEAST_SPAN, _FARTHEST = 16.0, 86400.0  # seconds
_HORIZON = 200  # times the span that was watched


class Times:
    def __init__(self) -> None:
        self.seconds: deque[float] = deque(maxlen=_WINDOW)
        self.own: deque[float] = deque(maxlen=_WINDOW)
        self.data: deque[float] = deque(maxlen=_WINDOW)
        self.longest = 0.0

    def add(self, record: dict[str, Any]) -> None:
        if seconds := record.get("seconds"):
            self.seconds.append(seconds)
            self.data.append(record.get("data_seconds", 0.0))
            self.longest = max(self.longest, seconds)
            if "own_seconds" in record:
                self.own.append(record["own_seconds"])


class Samples(dict[int, float]):
    """The first value and the newest few, by step."""

    def add(self, step: int, value: float, most: int = _MOST_SAMPLES) -> None:
        self[step] = value
        if len(self) > most:
            del self[list(self)[1]]


class Climb:
    """Notices a gradient norm that has left its calm level and goes on rising, with the loss."""

    def __init__(self) -> None:
        self.warning: dict[str, Any] | None = None
        self._norms: list[float] = []
        self._losses: list[float] = []
        self._calm: dict[str, Any] = {}
        self._block: list[float] = []
        self._first_level: float | None = None
        self._levels: deque[tuple[float, dict[str, Any]]] = deque(maxlen=4)  # of the loss, with the step and norm

    def add(self, record: dict[str, Any]) -> None:
        norm, loss = record.get("grad_norm", record.get("grad_shard")), record.get("loss")
        if loss is not None and norm and not self.warning and math.isfinite(loss + norm):
            self._note_creep(record["step"], loss, norm)
        if "excursion" not in record:
            if norm:
                self._calm = {"step": record["step"], "norm": norm, "loss": loss}
            if self._norms:
                self._norms, self._losses = [], []
        elif norm and math.isfinite(norm) and not self.warning and self._calm:
            self._norms = [*self._norms[:3], *self._norms[3:][-5:], norm]
            self._losses = [*self._losses[-2:], loss] if loss is not None else []
            if self._goes_on():
                self.warning = {"calm": self._calm, "step": record["step"], "norm": norm}

    def _note_creep(self, step: int, loss: float, norm: float) -> None:
        """Slower: block after block, the loss grows far beyond where it began. A noisy or signed loss says nothing."""
        block = self._block
        block.append(loss)
        if len(block) == _BLOCK:
            self._block, level = [], statistics.median(block)
            if self._first_level is None:
                self._first_level = level if 0 < max(block) < 2 * min(block) else math.inf
            self._levels.append((level, {"step": step, "norm": norm, "loss": level}))
            is_rising = all(later[0] > 1.15 * earlier[0] for earlier, later in itertools.pairwise(self._levels))
            if len(self._levels) == 4 and is_rising and level > 4 * self._first_level:
                self.warning = {"calm": self._levels[0][1], "step": step, "norm": norm, "loss": level}

    def _goes_on(self) -> bool:
        """A spike falls back, and a new phase settles at its level."""
        norms, calm = self._norms, self._calm
        if len(norms) > 1 and norms[-1] > 30 * max(norms[:-1]) > 900 * calm["norm"]:
            return True
        if len(norms) < 4:
            return False
        lately = min(norms[-3:])
        is_steep = norms[-1] > 10 * norms[-2] > 100 * norms[-3] > 1000 * norms[-4]
        is_rising = len(norms) >= 6 and lately > 3 * statistics.median(norms[:3]) and lately > 20 * calm["norm"]
        has_loss = bool(self._losses) and calm["loss"] is not None
        loss_follows = not has_loss or min(self._losses) > calm["loss"] + 2 * abs(calm["loss"])
        return is_steep or (is_rising and loss_follows)


class Supply:
    """What is left of one resource, and whether it is going steadily."""

    def __init__(self) -> None:
        self.forecast: tuple[float, float, float] | None = None  # what is left, its use a second, seconds to go
        self._recent: deque[tuple[float, float]] = deque(maxlen=32)
        self._thinned: list[tuple[float, float]] = []
        self._count, self._stride = 0, 1

    def add(self, time: float, left: float, least_span: float = _LEAST_SPAN) -> None:
        self._recent.append((time, left))
        self._count += 1
        if self._count % self._stride == 0:
            self._thinned.append((time, left))
            if len(self._thinned) > 32:
                self._thinned, self._stride = self._thinned[::2], 2 * self._stride
        if not self.forecast:
            recent = list(self._recent)
            windows = (recent[-10:], recent, self._thinned[len(self._thinned) // 4 :])
            self.forecast = next(filter(None, (_forecast(points, least_span) for points in windows)), None)


def _forecast(points: list[tuple[float, float]], least_span: float) -> tuple[float, float, float] | None:
    """Each quarter of the window must have used its share: a cache that fills slows down, and a save is one step."""
    if len(points) < 5 or (span := points[-1][0] - points[0][0]) < least_span:
        return None
    rate = (points[0][1] - points[-1][1]) / span
    if rate <= 0 or points[-1][1] / rate > min(_HORIZON * span, _FARTHEST):
        return None
    marks = [points[(len(points) - 1) * quarter // 4] for quarter in range(5)]
    is_steady = all(a[1] - b[1] >= 0.5 * rate * (b[0] - a[0]) for a, b in itertools.pairwise(marks))
    return (points[-1][1], rate, max(points[-1][1], 0) / rate) if is_steady else None
