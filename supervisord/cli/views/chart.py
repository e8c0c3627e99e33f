"""Where the lines, ticks and marks of a curve go."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ...api import schemas

WIDTH, HEIGHT, LEFT, TOP = 900, 240, 64, 16
_HEADROOM = 1e4  # over the usual value: a blow-up to 1e30 would flatten all the rest


class Chart(NamedTuple):
    lines: list[tuple[int, str]]  # an attempt, and its points
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    rollbacks: list[tuple[int, float, int]]  # attempt, x, step
    nans: list[tuple[int, float, int]]


def _ticks(low: float, high: float, least: float = 0) -> list[float]:
    rough = (high - low) / 6
    unit = max(
        next(m * p for p in [10 ** math.floor(math.log10(rough))] for m in (1, 2, 5, 10) if m * p >= rough), least
    )
    return [unit * n for n in range(math.ceil(low / unit), math.floor(high / unit) + 1)]


def of(curves: Mapping[int, Sequence[schemas.Point]], column: int, rollbacks: Mapping[int, int]) -> Chart | None:
    """Both are by attempt. `rollbacks` are the steps that attempts went back to."""
    series = {
        attempt: [(point[0], float(value)) for point in points if (value := point[column]) is not None]
        for attempt, points in curves.items()
    }
    values = sorted(value for _, value in itertools.chain(*series.values()) if math.isfinite(value))
    if not values:
        return None
    steps = [*(step for step, _ in itertools.chain(*series.values())), *rollbacks.values()]
    first, last = min(steps), max(max(steps), min(steps) + 1)
    starts = [abs(points[0][1]) for points in series.values() if points and math.isfinite(points[0][1])]
    ceiling = min(values[-1], _HEADROOM * max(abs(values[len(values) // 2]), *starts[:1], 1e-12))
    is_log = values[0] > 0 and ceiling > 30 * values[0]
    scale = math.log10 if is_log else float
    low = scale(values[0])
    high = max(scale(ceiling), low + max(abs(low), 1e-9) * 1e-3)

    def x(step: float) -> float:
        return round(LEFT + (step - first) / (last - first) * (WIDTH - LEFT - 24), 1)

    def y(height: float) -> float:
        return round(HEIGHT - (min(height, high) - low) / (high - low) * (HEIGHT - TOP), 1)

    bad = {number: [step for step, value in points if not math.isfinite(value)] for number, points in series.items()}
    return Chart(
        [(n, " ".join(f"{x(s)},{y(scale(v))}" for s, v in points if math.isfinite(v))) for n, points in series.items()],
        [(x(step), f"{step:,.0f}") for step in _ticks(first, last, 1)],
        [(y(tick), f"{10.0**tick if is_log else tick:.4g}") for tick in _ticks(low, high, is_log)],
        [(number, x(step), step) for number, step in rollbacks.items()],
        [(number, x(found[0]), found[0]) for number, found in bad.items() if found],
    )
