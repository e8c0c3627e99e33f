"""The parts of a note on a step, by which the steps after a restart are compared with those before it."""

from typing import NamedTuple, Optional, Tuple

from .wire import StrEnum

STEPS = 8  # that are noted after each start and each save


class Scheduler(NamedTuple):
    kind: str  # its class
    position: float  # how often it has stepped
    period: int = 0  # of a StepLR
    first_change: int = 0  # the position at which it first changes the rate, where that is known


class Order(StrEnum):
    SHUFFLED = "shuffled"  # or dealt out in a way that we do not know
    FIXED = "fixed"
    STREAM = "stream"


class Feed(NamedTuple):
    """Where a batch came from."""

    order: Order
    offset: Optional[int] = None  # samples taken in this pass
    passes: int = 0  # that this process has begun
    dataset: Optional[Tuple[int, float]] = None  # its length, and a sum of its indices or its values
