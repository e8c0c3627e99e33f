"""What is known of a run: its id, its weights, and whether it has resumed or got worse.

A program is one start of a script with its arguments. A run's id is its program's id and its position
in that process, such as `3fa94c01/0`. The same run has the same id in every attempt.
"""

from typing import Dict, List, NamedTuple, Tuple

from .wire import StrEnum

EVERY_RUN = ""  # in place of an id, where no run has been seen
Fingerprint = List[Tuple[int, List[float]]]  # of a few tensors: the size, and the values at fixed positions


def program_of(run: str) -> str:
    return run.partition("/")[0]


def position_of(run: str) -> int:
    return int(run.partition("/")[2] or 0)


class Proof(StrEnum):
    """What is known of a resume."""

    PROVEN = "proven"  # the weights match, and the script's own count of steps goes on
    WEIGHTS = "weights"  # the weights match
    UNPROVEN = "unproven"
    NOT_RESUMED = "not_resumed"
    COUNTER_RESET = "counter_reset"  # the weights match, but the script counts from 0 again
    HANDED_ON = "handed_on"  # a later run of the process read the checkpoint too
    RETRAINED = "retrained"  # a run that had finished took up its own weights, and trains on past its end

    @property
    def is_refusal(self) -> bool:
        return self in (Proof.NOT_RESUMED, Proof.COUNTER_RESET, Proof.HANDED_ON, Proof.RETRAINED)


class Worse(NamedTuple):
    """A loss that has lost much of what it had gained."""

    since: int
    best: float
    peak: float
    level: float
    is_ruined: bool  # it has not come back
    is_severe: bool  # no new stage or harder lesson explains it


class Save(NamedTuple):
    """What the probe noted when a checkpoint was written."""

    step: int
    rank: int
    weights: Fingerprint
    counters: Dict[str, int]  # the script's own, such as `epoch`
