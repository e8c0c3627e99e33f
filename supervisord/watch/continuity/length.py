"""Whether a run is as long as it would have been. That shows only at its next save, or at its end."""

import re
from collections.abc import Mapping, Sequence

from ....exporters.protocol import arguments
from ...model.checkpoint import Checkpoint
from ...model.continuity import Aspect, Difference, Severity
from ...model.plan import BatchSplit
from ...text.sentences import continuity as say

_STEPS = re.compile(r"(?:(?:max|total|num|n)_?)?(?:train(?:ing)?_)?(?:steps?|iters?|iterations?|updates?|batches)")
_EPOCHS = re.compile(r"(?:(?:max|total|num|n)_?)?(?:train_)?epochs?")


def of_next_save(start: Checkpoint, written: Sequence[Checkpoint]) -> Difference | None:
    """`written` are the run's checkpoints in the restart."""
    after = next((each.save for each in written if each.save and (each.step or 0) > (start.step or 0)), None)
    if not (start.save and after) or start.is_extra:
        return None
    is_stuck = "epoch" in after.counters and all(after.counters.get(k) == n for k, n in start.save.counters.items())
    return Difference.of(Aspect.LENGTH, say.EPOCH_AGAIN) if is_stuck else None


def after_splits(
    splits: Sequence[BatchSplit], steps: int, batches: int, epoch: int | None, options: Mapping[str, int]
) -> Difference | None:
    """Of a run that ended after `steps` updates, the last of so many `batches`. An `epoch` has that many of those."""
    taken, until, each = 0, steps, float(batches)
    for split in reversed(splits):
        taken, until, each = (
            taken + round(max(until - split.step, 0) * each),
            min(until, split.step),
            each / split.divisor,
        )
    taken += round(until * each)
    lengths = {name: n for name, n in options.items() if _STEPS.fullmatch(arguments.key(name)) and n > 1}
    epochs = [n for name, n in options.items() if _EPOCHS.fullmatch(arguments.key(name)) and n > 0]
    planned = [(n / per, 1) for n in lengths.values() for per in (1, each)]
    planned += [(count * epoch / batches, count) for count in epochs if epoch]
    if any(abs(steps - total) <= slack for total, slack in planned):
        return None
    for name, length in lengths.items():
        if steps * each < length <= taken + batches < length + (epoch or 0) + 2 * batches + 1:
            said = say.ENDED_EARLY(name=name, new=steps, old=round(length / each))
            return Difference.of(Aspect.LENGTH, said, Severity.CHANGES)
    if epochs and not (lengths or epoch):
        return None
    return Difference.of(Aspect.LENGTH, say.LENGTH_UNCHECKED(steps=steps), Severity.UNCHECKED)
