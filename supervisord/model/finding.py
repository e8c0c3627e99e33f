"""Something worth saying about a running attempt."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..text.formats import Text


class Finding(NamedTuple):
    key: str  # each is reported once per attempt
    kind: str
    summary: Text
    rank: int | None = None
    alerts: bool = False
    evidence: Sequence[str] = ()
    stacks: Sequence[dict[str, Any]] = ()
