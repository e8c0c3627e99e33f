"""Whether an update has as many samples as it had, and the same ones."""

import collections
import math
from collections.abc import Iterator

from ....exporters.protocol.notes import STEPS, Feed, Order
from ....exporters.protocol.records import StateNoted
from ...model.continuity import Aspect, Difference, Severity
from ...text.sentences import continuity as say
from .window import Notes, Window, is_same_batch


def differences(window: Window) -> Iterator[Difference]:
    if not window.announced.is_batch_shrunk:
        found = _of_size(window) or _of_data_set(window) or _of_order(window)
        yield from filter(None, [found])


def _usual(notes: Notes) -> StateNoted | None:
    """None where the size varies, as with batches by tokens. The last batch of an epoch may be short."""
    counts = collections.Counter(note.rows for note in notes)
    return next((note for note in notes if counts[note.rows] > len(notes) / 2), None)


def _counted(window: Window) -> tuple[Notes, Notes]:
    """The earlier updates nearest to the checkpoint whose samples were counted, and the new ones."""
    old = [note for note in window.earlier if note.rows and 0 < note.step <= window.step + STEPS]
    return old[-2 * STEPS :], [note for note in window.new if note.rows]


def divides_its_batch(window: Window) -> bool:
    """The script's batch size is the global one, so halving it as well made each batch a quarter."""
    old, new = _counted(window)
    then, now, split = _usual(old or [n for n in window.earlier if n.rows]), _usual(new), window.announced.split
    return bool(then and now and split > 1 and now.rows * then.batches * split**2 == then.rows * now.batches)


def _of_size(window: Window) -> Difference | None:
    (old, new), split = _counted(window), window.announced.split
    if split > 1 and not (old and new):
        return _of_first_update(window, new)
    then, now = _usual(old), _usual(new)
    if split > 1 and not (then and now):  # no count of samples holds, but that of the batches must
        is_accumulated = max(note.batches for note in new) >= split * min(note.batches for note in old)
        return None if is_accumulated else Difference.of(Aspect.GLOBAL_BATCH, say.NO_ACCUMULATION, Severity.CHANGES)
    if not (then and now) or (split == 1 and min(len(old), len(new)) < 3):
        return None
    # Where the batch is not the first dimension, the number of values is what stays.
    sizes = {(kind, count * note.world_size) for note in old for kind, count in enumerate((note.rows, note.values))}
    if {(0, now.rows * now.world_size), (1, now.values * now.world_size)} & sizes & _of(then, window):
        return None
    said = say.OTHER_BATCH(new=now.rows * now.world_size, old=then.rows * then.world_size)
    return Difference.of(Aspect.GLOBAL_BATCH, said, Severity.CHANGES)


def _of(usual: StateNoted, window: Window) -> set[tuple[int, int]]:
    """The sizes that count as unchanged. A script may raise its batch size as it goes."""
    notes = [usual, *window.redone] if window.announced.split == 1 else [usual, *filter(None, [_usual(window.redone)])]
    return {(kind, count * note.world_size) for note in notes for kind, count in enumerate((note.rows, note.values))}


def _of_first_update(window: Window, new: Notes) -> Difference | None:
    """The earlier attempt ran out of memory before it had finished one."""
    then, now, split = next((n for n in window.earlier if n.rows), None), _usual(new), window.announced.split
    if not (then and now):
        is_unseen = not window.announced.is_framework
        return Difference.of(Aspect.GLOBAL_BATCH, say.BATCH_UNCHECKED, Severity.UNCHECKED) if is_unseen else None
    if now.batches % split:
        return Difference.of(Aspect.GLOBAL_BATCH, say.NO_ACCUMULATION, Severity.CHANGES)
    if not divides_its_batch(window):
        return None
    said = say.OTHER_MICRO_BATCH(new=now.rows // now.batches, old=then.rows // then.batches // split)
    return Difference.of(Aspect.GLOBAL_BATCH, said, Severity.CHANGES)


def _feed(notes: Notes) -> Feed | None:
    return next((note.feed for note in notes if note.feed), None)


def _of_data_set(window: Window) -> Difference | None:
    """One that changes from epoch to epoch says nothing, and a resume may skip batches by taking a part of it."""
    known = {note.feed.dataset for note in (*window.first, *window.earlier) if note.feed and note.feed.dataset}
    now = feed.dataset if (feed := _feed(window.new)) else None
    if len(known) != 1 or not now or window.has_same_data or window.is_identical:
        return None
    (length, total), done = known.pop(), _feed([*filter(None, [window.saved]), *window.redone])
    is_the_rest = done and done.offset and 0 < length - now[0] <= done.offset * window.new[0].world_size
    if is_the_rest or (length == now[0] and (math.isclose(total, now[1], rel_tol=1e-6) or math.isnan(total))):
        return None
    return Difference.of(Aspect.DATA_SET, say.OTHER_DATA_SET(new=now[0], old=length), Severity.CHANGES)


def _of_order(window: Window) -> Difference | None:
    if window.has_same_data or window.is_identical:
        return None
    if window.announced.split > 1 and _has_lost_its_place(window):
        return Difference.of(Aspect.DATA_ORDER, say.DATA_POSITION, Severity.CHANGES)
    repeated = sum(is_same_batch(*pair) for pair in zip(window.first, window.new, strict=False))
    is_varied = len({note.data for note in window.first}) > 2
    if window.step and is_varied and repeated >= min(2, len(window.new)) and not _is_at_end_of_pass(window):
        if _is_one_pass(window):
            return Difference.of(Aspect.DATA_ORDER, say.ONE_PASS_BEGINS_AGAIN, Severity.CHANGES)
        return Difference.of(Aspect.DATA_ORDER, say.DATA_BEGINS_AGAIN)
    return Difference.of(Aspect.DATA_ORDER, say.DATA_ORDER) if window.has_same_data is False else None


def _is_at_end_of_pass(window: Window) -> bool:
    """So the first batches may rightly come again, and no redone step shows otherwise."""
    first, saved = _feed(window.first), window.saved and window.saved.feed
    return window.has_same_data is None and not saved and bool(first and first.order != Order.SHUFFLED)


def _is_one_pass(window: Window) -> bool:
    """Other samples were to follow, and the run will not come to them all."""
    feed = _feed([*window.redone, *filter(None, [window.saved])])
    if not feed:
        return window.announced.reads_shards and window.has_same_data is False and not window.drawn
    planned, rows = window.announced.planned_steps, window.new[0].rows * window.new[0].world_size
    is_longer_than_the_run = (
        feed.order == Order.FIXED and feed.dataset and planned and feed.dataset[0] >= planned * rows
    )
    return feed.passes <= 1 and bool(feed.order == Order.STREAM or is_longer_than_the_run)


def _has_lost_its_place(window: Window) -> bool:
    old, new, rows = _feed([*window.redone[:1], *filter(None, [window.saved])]), window.new[0].feed, window.new[0].rows
    if not (old and new):
        return False
    if old.offset is None or new.offset is None:
        return new.order == Order.FIXED and window.has_same_data is False and not window.drawn
    if abs(new.offset - old.offset) <= (1 if window.redone else 2) * rows:
        return False
    # A library that skips batches counts from 0 again, as a script does that begins its epoch anew.
    return new.offset > 2 * rows or (new.order != Order.SHUFFLED and window.has_same_data is False)
