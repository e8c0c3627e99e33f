"""What is done after a cause, and users' changes to that."""

import enum
from dataclasses import dataclass
from typing import TypedDict

DEFAULT = "default"  # in place of a cause


class Action(enum.StrEnum):
    RESTART = "restart"
    STOP = "stop"


@dataclass(frozen=True)
class Rule:
    action: Action = Action.RESTART
    adjust: bool = True  # false: restart with the settings as they are
    factor: float = 0.5  # for the learning rate
    min_lr_scale: float = 1 / 64
    min_micro_batch: int = 1
    backoff: float = 2.0  # seconds before the second restart in a row; it doubles from there
    max_backoff: float = 300.0


class RuleChanges(TypedDict, total=False):
    action: Action
    adjust: bool
    factor: float
    min_lr_scale: float
    min_micro_batch: int
    backoff: float
    max_backoff: float


Policy = dict[str, RuleChanges]  # by cause
