"""A plan with a changed setting, and the words for it."""

from typing import NamedTuple

from ..model.decision import Change
from ..model.plan import Plan
from ..text.language import Text, join
from ..text.sentences import recovery as say


class Remedy(NamedTuple):
    plan: Plan
    words: Text = Text()  # completes "Restarting with ..."
    changes: tuple[Change, ...] = ()
    wait: float = 0.0


def changed(plan: Plan, *changes: tuple[Change, Text]) -> Remedy:
    parts = [say.CHANGED(label=label, new=c.new, old=c.old) for c, label in changes]
    return Remedy(plan, join(parts, " and ", "、"), tuple(change for change, _ in changes))
