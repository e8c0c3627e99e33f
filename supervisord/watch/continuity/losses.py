"""Whether the same batches give the same losses, and gradients of the same scale."""

import math
import statistics
from collections.abc import Callable, Iterator

from ....exporters.protocol.notes import STEPS
from ....exporters.protocol.records import StateNoted
from ...model.continuity import Aspect, Difference, Severity
from ...text.sentences import continuity as say
from .window import Window

_ROUNDING = 0.02  # relative. In 16 bits, a few updates with other kernels part this far.
_OTHER_OBJECTIVE, _LEAST_PAIRS = 0.1, 4
_SURE = 3.0  # standard errors


def differences(window: Window, is_explained: bool) -> Iterator[Difference]:
    """`is_explained` says that something else is known to differ."""
    announced = window.announced
    if announced.is_batch_shrunk:
        return
    if announced.split > 1:  # smaller batches rightly move all losses one way, as with batch norm
        yield from filter(None, [_of_scale(window)])
    elif _has_other_objective(window):
        old, new = window.pairs[0]
        yield Difference.of(Aspect.OBJECTIVE, say.OBJECTIVE(new=new.loss, old=old.loss), Severity.CHANGES)
    elif not is_explained:
        is_same_rate = announced.rate_factor == 1 and not announced.is_rate_edited
        if share := max(map(abs, _shares(window)[: None if is_same_rate else 1]), default=0.0):
            yield Difference.of(
                Aspect.LOSSES, say.ROUNDING(share=share) if share < _ROUNDING else say.LOSSES(share=share)
            )


def _shares(window: Window) -> list[float]:
    """By how much each redone loss is above the old one, as a share of their usual size."""
    losses = [(old.loss, new.loss) for old, new in window.pairs if old.loss is not None and new.loss is not None]
    size = max((abs(loss) for pair in losses for loss in pair), default=0.0)
    return [(new - old) / size if size else 0.0 for old, new in losses]


def _has_other_objective(window: Window) -> bool:
    """Other random draws would put some losses above the old ones, and some below."""
    shares = _shares(window)
    if (
        not window.has_same_data
        or len(shares) < _LEAST_PAIRS
        or window.pairs[0][0].weights != window.pairs[0][1].weights
    ):
        return False
    is_one_way = min(shares) > _OTHER_OBJECTIVE or max(shares) < -_OTHER_OBJECTIVE
    return is_one_way and abs(statistics.fmean(shares)) > 2 * _SURE * statistics.stdev(shares) / math.sqrt(len(shares))


def _shift(window: Window, read: Callable[[StateNoted], float | None]) -> tuple[float, float] | None:
    """The logarithm of the ratio of new to old, and its standard error."""

    def logs(notes: list[StateNoted]) -> list[float]:
        return [math.log(abs(value)) for value in map(read, notes) if value and math.isfinite(value)]

    if window.has_same_data and not window.drawn and len(both := logs(list(window.pairs[0]))) == 2:
        return both[1] - both[0], 0.0
    old = logs([*window.before, *window.redone][-len(window.new) :] if len(window.redone) < 4 else list(window.redone))
    new = logs(list(window.new))
    if min(len(old), len(new)) < 3:
        return None
    error = math.sqrt(sum(statistics.variance(each) / len(each) for each in (old, new)))
    return statistics.fmean(new) - statistics.fmean(old), error


def _by_the_graph(window: Window) -> float | None:
    """The logarithm of the factor by which a sample's weight in the loss has changed. No noise is in it."""
    sides = ([n for n in window.earlier if n.step <= window.step + STEPS], window.new)
    old, new = ([abs(note.weight) for note in notes if note.weight][-STEPS:] for notes in sides)
    return math.log(statistics.median(new) * window.announced.split / statistics.median(old)) if old and new else None


def _fall(window: Window) -> float:
    """Of the logarithm of the loss over the last old steps. Learning may go on at that pace."""
    logs = [math.log(abs(note.loss)) for note in window.before if note.loss and math.isfinite(note.loss)]
    half = len(logs) // 2
    is_measured = half and len(window.redone) < _LEAST_PAIRS
    return max(2 * (statistics.fmean(logs[:half]) - statistics.fmean(logs[half:])), 0.0) if is_measured else 0.0


def _of_scale(window: Window) -> Difference | None:
    """A script may add up its losses and divide its gradients afterwards, so the norm must have moved too."""
    shifts = [each for read in (lambda n: n.loss, lambda n: n.grad_norm) if (each := _shift(window, read))]
    whole, is_framework = math.log(window.announced.split), window.announced.is_framework
    unchecked = None if is_framework else Difference.of(Aspect.GRADIENT_SCALE, say.SCALE_UNCHECKED, Severity.UNCHECKED)
    is_exact = bool(shifts) and not shifts[0][1]
    if not (is_exact or is_framework) and (expected := _by_the_graph(window)) is not None:
        if abs(expected) < whole / 2:
            return None
        shift, error = _shift(window, lambda n: n.grad_norm) or (0.0, math.inf)
        if abs(shift - expected) < abs(shift) and abs(shift) > error:
            return _other_scale(expected)
        return None if abs(shift) < whole / 2 and abs(shift - expected) > _SURE * error else unchecked
    if any(abs(shift) < whole / 2 and whole - abs(shift) > _SURE * error for shift, error in shifts):
        return None
    has_moved = shifts and all(abs(shift) > whole / 2 and shift * shifts[0][0] > 0 for shift, _ in shifts)
    learnt = _fall(window) if has_moved and not is_exact and shifts[0][0] < 0 else 0.0
    is_sure = has_moved and any(abs(shift) - learnt > _SURE * error for shift, error in shifts)
    return _other_scale(shifts[-1][0]) if is_sure and (is_exact or not is_framework) else unchecked


def _other_scale(shift: float) -> Difference:
    return Difference.of(Aspect.GRADIENT_SCALE, say.GRADIENT_SCALE(ratio=math.exp(shift)), Severity.CHANGES)
