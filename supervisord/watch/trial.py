"""The result of `trainmedic check`: the steps after a resume, compared with the same steps before the kill."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...exporters.protocol.records import StateNoted
from ..model.attempt import PastAttempt
from ..model.checkpoint import Checkpoint
from ..model.resumption import PartChecked, Restoration, StatePart
from ..text.language import Text
from ..text.sentences import trial as say
from .findings import CURES

_TOLERANCE = 1e-3  # of a loss. A GPU's kernels need not give the same bits twice.
_GENERATORS = {
    "torch": "torch.get_rng_state()",
    "torch.cuda": "torch.cuda.get_rng_state()",
    "torch.npu": "torch.npu.get_rng_state()",
    "numpy": "numpy.random.get_state()",
    "random": "random.getstate()",
}
Pair = tuple[StateNoted, StateNoted]  # before the kill, and after the resume
# What is compared, over how many steps, the fix, and what it means if there is none. Weights and optimizer count at
# the first step alone: later they differ if anything else does.
_COMPARISONS: dict[StatePart, tuple[Callable[[StateNoted], int | None], int | None, Text, Restoration]] = {
    StatePart.WEIGHTS: (lambda note: note.weights, 1, say.FIX_WEIGHTS, Restoration.UNKNOWN),
    StatePart.OPTIMIZER: (lambda note: note.optimizer, 1, say.FIX_OPTIMIZER, Restoration.UNUSED),
    StatePart.SCHEDULE: (lambda note: note.schedule, None, say.FIX_SCHEDULE, Restoration.UNUSED),
    StatePart.DATA_POSITION: (lambda note: note.data, None, say.FIX_DATA, Restoration.UNKNOWN),
}


class Result(NamedTuple):
    summary: Text
    is_exact: bool = False
    checkpoint: Checkpoint | None = None
    parts: Sequence[PartChecked] = ()
    losses: Sequence[tuple[int, float | None, float | None]] = ()  # of the lowest rank: step, before and after


def result(attempts: Sequence[PastAttempt], last_words: Text) -> Result:
    """`last_words` are the newest attempt's cause and decision."""
    if not attempts:
        return Result(say.NO_CHECKPOINT)
    last = attempts[-1]
    if last.outcome.refused:
        return Result(say.REFUSED(path=last.outcome.refused))
    if last.outcome.obstacle:
        return Result(say.NO_PROBE(cure=CURES[last.outcome.obstacle]))
    has_saved = any(checkpoint.is_own for past in attempts for checkpoint in past.checkpoints)
    if last.outcome.is_failure:
        return Result(say.NOT_RESUMED(why=last_words) if has_saved else say.FAILED_BY_ITSELF(why=last_words))
    if not (checkpoint := last.plan.checkpoint):
        return Result(say.NO_CHECKPOINT)
    by_rank = _pairs(attempts[checkpoint.attempt - 1].outcome.notes, last.outcome.notes, checkpoint.step or 0)
    if not by_rank:
        return Result(say.NOTHING_TO_COMPARE, checkpoint=checkpoint)
    pairs = [pair for own in by_rank.values() for pair in own]
    is_identical = all((a.loss, a.weights) == (b.loss, b.weights) for a, b in pairs)
    parts = [_compare(part, by_rank, is_identical) for part in StatePart]
    losses = [(before.step, before.loss, after.loss) for before, after in by_rank[min(by_rank)]]
    if any(each.state == Restoration.LOST for each in parts):
        return Result(say.LOSES_STATE, False, checkpoint, parts, losses)
    is_close = all(math.isclose(a.loss or 0, b.loss or 0, rel_tol=_TOLERANCE) for a, b in pairs)
    return Result(say.LOSES_NOTHING if is_close else say.STEPS_DIFFER, is_close, checkpoint, parts, losses)


def _pairs(before: Sequence[StateNoted], after: Sequence[StateNoted], step: int) -> dict[int, list[Pair]]:
    found = {}
    for rank in {note.rank or 0 for note in after}:
        old = [note for note in before if (note.rank or 0) == rank and note.step > step]
        new = [note for note in after if (note.rank or 0) == rank]
        if old and old[0].step == step + 1:
            found[rank] = list(zip(old, new, strict=False))
    return found


def _compare(part: StatePart, by_rank: dict[int, list[Pair]], is_identical: bool) -> PartChecked:
    if part == StatePart.RANDOM_STATE:
        return _of_generators(by_rank, is_identical)
    read, steps, fix, if_absent = _COMPARISONS[part]
    lost = [rank for rank, pairs in sorted(by_rank.items()) if any(read(a) != read(b) for a, b in pairs[:steps])]
    if lost:
        return PartChecked(part, Restoration.LOST, lost, fix)
    is_absent = all(read(pairs[0][0]) is None for pairs in by_rank.values())
    return PartChecked(part, if_absent if is_absent else Restoration.RESTORED)


def _of_generators(by_rank: dict[int, list[Pair]], is_identical: bool) -> PartChecked:
    """Only a generator that the steps draw from counts."""
    used: set[str] = set()
    lost: dict[int, set[str]] = {}
    for rank, pairs in sorted(by_rank.items()):
        before, after = pairs[0]
        sides = [[pair[side].random for pair in pairs] for side in (0, 1)]
        drawn = {
            name
            for name in before.random
            for states in sides
            if any(s.get(name) != states[0].get(name) for s in states)
        }
        used |= drawn if len(pairs) > 1 else set(before.random)
        if names := {name for name in used if before.random.get(name) != after.random.get(name)}:
            lost[rank] = names
    if lost and not is_identical:
        generators = [_GENERATORS.get(name, name) for name in sorted(set().union(*lost.values()))]
        return PartChecked(StatePart.RANDOM_STATE, Restoration.LOST, list(lost), say.FIX_RANDOM(generators=generators))
    return PartChecked(StatePart.RANDOM_STATE, Restoration.RESTORED if used and not lost else Restoration.UNUSED)
