"""The rank whose own gradient is unlike the others'."""

import math
import statistics
from collections.abc import Sequence

from .observation import Observation
from .rank import Rank
from .series import at_shared_steps

_OUTLIER = 10.0


def _stands_out(values: Sequence[float]) -> tuple[int, float] | None:
    finite = [value if math.isfinite(value) else math.inf for value in values]
    top = finite.index(max(finite))
    usual = max(finite[:top] + finite[top + 1 :]) if len(finite) < 4 else statistics.median_low(finite)
    return (top, finite[top] / usual) if 0 < usual < math.inf and finite[top] > _OUTLIER * usual else None


def find(seen: Observation) -> tuple[Rank, float] | None:
    """The rank whose own gradient was far above the others' on three samples in a row, and by what factor."""
    ranks = seen.stepping
    tops = (
        [_stands_out(values) for values in at_shared_steps([rank.own_norms for rank in ranks])]
        if len(ranks) > 1
        else []
    )
    for a, b, c in zip(tops, tops[1:], tops[2:], strict=False):
        if a and b and c and a[0] == b[0] == c[0]:
            return ranks[a[0]], min(a[1], b[1], c[1])
    return None
