"""What the probe says about runs, and what it is told about them.

A program is one start of a script with its arguments. A run's id is its program's id and its position
in that process, such as `3fa94c01/0`. The same run has the same id in every attempt.
"""

from __future__ import annotations

import enum
from typing import Any, List, Mapping, NamedTuple, Tuple, Union

EVERY_RUN = ""  # in place of an id, where no run has been seen
Fingerprint = List[Tuple[int, List[float]]]  # of a few tensors: the size, and the values at fixed positions


def program_of(run: str) -> str:
    return run.partition("/")[0]


def position_of(run: str) -> int:
    return int(run.partition("/")[2] or 0)


class Proof(str, enum.Enum):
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


class RunSeen(NamedTuple):
    """Sent when a program builds its first optimizer, at a run's first step, and when any of this changes."""

    run: str
    has_stepped: bool = False
    is_trial: bool = False  # its process would go on to train another model
    continues: bool = False  # a later stage, with the weights of the run before it
    lr: float | None = None  # that its optimizer was built with
    origin: Fingerprint | None = None
    place: str = ""  # a digest of the lines that built its optimizer
    script: str = ""
    arguments: list[str] | None = None


class RunEnded(NamedTuple):
    run: str
    last: dict[str, Any]  # its last step record, which the agent may have skipped
    has_failed: bool = False


class RunResumed(NamedTuple):
    """An earlier run's optimizer stepped again, so those that began since were only its helpers."""

    run: str


class ResumeChecked(NamedTuple):
    run: str
    proof: Proof


class FileWritten(NamedTuple):
    path: str
    is_data: bool = False  # known to hold no model


RunRecord = Union[RunSeen, RunEnded, RunResumed, ResumeChecked, FileWritten]
KINDS: dict[str, type[RunRecord]] = {
    "run": RunSeen,
    "run_ended": RunEnded,
    "run_resumed": RunResumed,
    "resume_checked": ResumeChecked,
    "written": FileWritten,
}


def parse(fields: Mapping[str, Any]) -> RunRecord:
    kind = KINDS[fields["type"]]
    record = kind(**{name: fields[name] for name in kind._fields if name in fields})
    return record._replace(proof=Proof(record.proof)) if isinstance(record, ResumeChecked) else record


class RunSettings(NamedTuple):
    lr_scale: float = 1.0
    first_loss: float | None = None
    best_loss: float | None = None
    trainer_arguments: dict[str, float] | None = None


class Save(NamedTuple):
    """What the probe noted when a checkpoint was written."""

    step: int
    rank: int
    weights: Fingerprint
    counters: dict[str, int]  # the script's own, such as `epoch`


class Finish(NamedTuple):
    """How a run ended in an earlier attempt."""

    weights: Fingerprint  # at its last save, and only the tensors that training had changed
    most_steps: int  # that a resume from there can have left


class ResumeOrder(NamedTuple):
    run: str
    path: str
    step: int | None
    was_told: bool  # otherwise the script finds its own checkpoint
    in_framework: bool
    sizes: list[int]  # of the checkpoint's files, by which a copy is known
    saves: list[Save]  # newest first: a script that finds its own may choose an older one
    origin: Fingerprint | None  # the weights that the run began with
    place: str
    is_trial: bool

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> ResumeOrder:
        return cls(**{**values, "saves": [Save(*save) for save in values["saves"]]})
