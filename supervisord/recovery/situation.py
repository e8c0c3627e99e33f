"""What the policy is told, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.plan import Plan
from ..model.run import Run
from ..observe.knobs import Knob
from ..observe.saved_files import Checkpoint
from ..settings.job_options import JobSpec
from ..text.formats import Text
from .rules import Rule


@dataclass(frozen=True)
class Outcome:
    """What an attempt came to, as far as later decisions need it."""

    category: str | None = None  # None: stopped on request
    facts: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    last_step: int | None = None
    training_seconds: float = 0.0
    first_step: int | None = None
    first_loss: float | None = None
    learning_rate: float | None = None  # in force at the last step
    script: str | None = None
    arguments: list[str] = field(default_factory=list)  # as the script got them
    options: dict[str, int] = field(default_factory=dict)  # as argparse understood them
    other_saves: list[str] = field(default_factory=list)  # saved tensors that are no checkpoints
    has_probe: bool = False
    applied: list[str] = field(default_factory=list)
    workers: int = 0
    world_size: int = 0
    rank: int | None = None  # at fault
    devices: dict[str, str] = field(default_factory=dict)  # rank -> UUID
    was_warm: bool = False
    hosts: list[str] = field(default_factory=list)  # of a cluster job
    host: str | None = None  # at fault
    runs: list[Run] = field(default_factory=list)
    written: list[str] = field(default_factory=list)  # files of any kind, as far as the probe saw
    kept: dict[str, str] = field(default_factory=dict)  # a file that it replaced -> where the old content is

    @classmethod
    def from_json(cls, values: Mapping[str, Any] | None) -> "Outcome":
        return cls(**{**(values or {}), "runs": [Run.from_json(run) for run in (values or {}).get("runs", ())]})

    @property
    def faulty_device(self) -> str | None:
        used = set(self.devices.values())
        return self.devices.get(str(self.rank)) or (used.pop() if len(used) == 1 else None)


class Past(NamedTuple):
    plan: Plan
    outcome: Outcome
    checkpoints: Sequence[Checkpoint]  # that it wrote


@dataclass(frozen=True)
class Machine:
    """Read just before the decision."""

    free_port: int = 29501
    devices: int | None = None
    idle_gpus: Sequence[str] = ()  # UUIDs of those that are neither cordoned nor another job's
    open_files: tuple[int, int] = (1024, 1024)


@dataclass(frozen=True)
class Situation:
    spec: JobSpec
    attempts: Sequence[Past]  # the one that just ended is last
    whole: Sequence[Checkpoint]  # those that can still be had, oldest first
    rule: Rule = field(default_factory=Rule)
    unseen: Sequence[str] = ()  # files that look like checkpoints, of which nothing else is known
    knobs: Sequence[Sequence[Knob]] = ()
    machine: Machine = field(default_factory=Machine)
    hosts_without: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a checkpoint's path -> who lacks it

    @property
    def last(self) -> Past:
        return self.attempts[-1]


class Change(NamedTuple):
    setting: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Decision:
    action: str
    reason: Text
    plan: Plan | None = None
    changes: tuple[Change, ...] = ()
    delay: float = 0.0
    gave_up: bool = False  # a cause that restarts can cure, but not this time
    caveats: tuple[Text, ...] = ()  # of a success

    def to_json(self, language: str) -> dict[str, Any]:
        checkpoint = self.plan.checkpoint if self.plan else None
        return {
            "action": self.action,
            "reason": self.reason.get(language),
            "changes": [change._asdict() for change in self.changes],
            "checkpoint": checkpoint.path if checkpoint else None,
            "delay_seconds": self.delay,
            "caveats": [caveat.get(language) for caveat in self.caveats],
        }


class CannotError(Exception):
    """There is no restart that would help and do no harm."""

    def __init__(self, en: str, zh: str) -> None:
        super().__init__(en)
        self.reason = Text(en, zh)
