"""What is done once an attempt has ended."""

from dataclasses import dataclass
from typing import NamedTuple

from ..text.language import Text
from .plan import Plan
from .rule import Action


class Change(NamedTuple):
    setting: str
    old: float | str | None
    new: float | str | None


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: Text
    plan: Plan | None = None
    changes: tuple[Change, ...] = ()
    delay: float = 0.0
    gave_up: bool = False  # a cause that restarts can cure, but not this time
    caveats: tuple[Text, ...] = ()  # of a success
