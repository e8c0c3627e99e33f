"""When a quiet job deserves a warning, when it is hung, and whose fault that is."""

from collections.abc import Sequence
from typing import NamedTuple

from ..observe import stacks
from ..observe.observation import Observation
from ..observe.stacks import Standing
from ..observe.stall_clock import Rhythm
from ..text.formats import Text, duration, join, number_ranges, printable

# Seconds, for a job with short steps that has not paused before. A slower rhythm stretches each.
_WARN_STILL, _WARN_SPINNING, _WARN_BUSY, _WARN_START = 25.0, 40.0, 900.0, 120.0
_UNEVEN, _DEADLOCK, _KEPT_WAITING, _ALONE = 30.0, 90.0, 300.0, 1800.0
_START_UP = 600.0  # for which computing counts as progress under --hang-timeout
_AFTER_THE_LOOP = ("barrier", "monitored_barrier", "destroy_process_group")


class Stall(NamedTuple):
    summary: Text
    rank: int | None
    host: str | None
    category: str  # of the diagnosis, should it be stopped for this
    evidence: list[str]


def _stretch(seen: Observation, rhythm: Rhythm, least: float, steps: float, pauses: float) -> float:
    longest = max([*rhythm.pauses.values(), *(rank.times.longest for rank in seen.stepping)], default=0.0)
    return max(least, steps * (rhythm.usual_step(seen) or 0.0), pauses * longest)


def _is_watched(seen: Observation, rhythm: Rhythm) -> bool:
    """What a wrapper does once training has ended is its own business."""
    return any(rank.state != stacks.EXITED for rank in rhythm.ranks) if rhythm.ranks else seen.step is not None


def is_worth_a_warning(seen: Observation, rhythm: Rhythm) -> bool:
    if _missing(seen) and rhythm.stuck >= _WARN_SPINNING:
        return True
    if rhythm.quiet < _WARN_STILL or not _is_watched(seen, rhythm):
        return False
    usual = rhythm.usual_step(seen)
    is_awaited = any(rank.waits_in for rank in rhythm.ranks)
    least = _WARN_START if usual is None and not is_awaited else 3 * (usual or 0.0)
    if rhythm.quiet < max(least, 2 * rhythm.pauses.get(rhythm.place, 0.0)):
        return False
    has_dragged_on = seen.step is not None and rhythm.quiet >= _stretch(seen, rhythm, _WARN_BUSY, 10, 2)
    return rhythm.still >= _WARN_STILL or rhythm.stuck >= _WARN_SPINNING or has_dragged_on


def is_hung(seen: Observation, rhythm: Rhythm, timeout: float | None) -> bool:
    """Without a timeout, only while nothing at all moves: a pause with no end looks like one that has one."""
    if timeout:
        is_starting = seen.step is None and rhythm.quiet < timeout + _START_UP
        if (rhythm.still if is_starting else rhythm.quiet) > timeout:
            return True
    ranks = rhythm.ranks
    if rhythm.still < _UNEVEN or not seen.has_probe_steps or not _is_watched(seen, rhythm):
        return False
    is_deadlock = any(r.waits_in for r in ranks) and all(r.waits_in or r.state == stacks.EXITED for r in ranks)
    if is_deadlock and len(ranks) >= seen.world_size and _left_early(ranks):
        return rhythm.still >= _stretch(seen, rhythm, _UNEVEN, 3, 0)
    if timeout or len(ranks) < seen.world_size or any(rank.state == stacks.STOPPED for rank in ranks):
        return False  # a rank that someone has stopped may be under a debugger
    if any(frame.file.endswith("db.py") and frame.source is None for rank in ranks for frame in rank.frames):
        return False  # pdb
    least = _DEADLOCK if is_deadlock else _KEPT_WAITING if any(rank.waits_in for rank in ranks) else _ALONE
    return rhythm.still >= _stretch(seen, rhythm, least, 10, 5)


def _left_early(ranks: Sequence[Standing]) -> tuple[Standing, int | None, int | None] | None:
    """A rank that is past its loop while others wait inside theirs, with the batches of each."""
    inside = [r for r in ranks if r.waits_in and r.waits_in not in _AFTER_THE_LOOP and not r.pulse.get("left_loop")]
    if not inside:
        return None
    theirs = inside[0].pulse.get("batch")
    in_step = inside[0].waits_in in (stacks.IN_BACKWARD, stacks.IN_FORWARD)
    for rank in ranks:
        ours = rank.pulse.get("batch") if rank.pulse.get("left_loop") else None
        if ours is not None and theirs is not None and theirs > ours:
            return rank, ours, theirs
        if rank.state == stacks.EXITED or (in_step and theirs is None and rank.waits_in in _AFTER_THE_LOOP):
            return rank, None, None
    return None


def _missing(seen: Observation) -> Text | None:
    for what, label in (("rank", "rank"), ("node", "节点")):
        if came := list(seen.joining.get(what, {}).values()):
            size, address = came[0]["size"], printable(came[0]["address"])
            absent = sorted(set(range(size)) - {record["number"] for record in came})
            who = number_ranges(absent) if all(record["number"] is not None for record in came) else ""
            head = Text(f"The rendezvous at {address} has not finished:", f"{address} 上的会合一直没有完成：")
            if len(came) >= size:
                return join(
                    [
                        head,
                        Text(
                            f"all {size} {what}s have come, and cannot reach each other.",
                            f"{size} 个{label}都已启动，但无法互通。",
                        ),
                    ]
                )
            tail = (
                Text(f"; {what} {who} {'are' if len(absent) > 1 else 'is'} missing", f"，缺少{label} {who}")
                if who
                else Text()
            )
            seen_here = Text(
                f"{len(came)} of {size} {what}s of this job have come{tail.en}.",
                f"本任务 {size} 个{label}中只到了 {len(came)} 个{tail.zh}。",
            )
            return join([head, seen_here])
    return None


def explain(seen: Observation, rhythm: Rhythm) -> Stall:
    ranks, quiet = rhythm.ranks, duration(rhythm.quiet)
    odd, words, category = stacks.odd_one(ranks), stacks.in_words(ranks), "hang"
    step = Text() if seen.step is None else Text(f" since step {seen.step}", f"第 {seen.step} 步之后")
    head = Text(
        f"No progress for {quiet}{step.en}" + (f": {words.en}." if words else "."),
        f"{step.zh}已有 {quiet} 没有进展" + (f"：{words.zh}。" if words else "。"),
    )
    number, more = odd.rank if odd else None, _missing(seen) or Text()
    if came := seen.joining.get("rank"):
        absent = set(range(next(iter(came.values()))["size"])) - {record["number"] for record in came.values()}
        number = absent.pop() if len(absent) == 1 else None
    elif early := _left_early(ranks):
        odd, ours, theirs = early
        number, category = odd.rank, "collective_mismatch"
        after = Text(f" after {ours} batches", f"在 {ours} 个 batch 后") if ours is not None else Text()
        within = Text(f"batch {theirs}", f"第 {theirs} 个 batch ") if theirs else Text("theirs", "循环")
        more = Text(
            f"Rank {number} has left its loop{after.en} while the others wait in {within.en}: the ranks' inputs are "
            "uneven, which a restart cannot cure.",
            f"Rank {number} {after.zh}已退出循环，其他 rank 仍在{within.zh}中等待：各 rank 的输入数量不一致，"
            "重启无法解决。",
        )
    return Stall(join([head, more]), number, odd.host if odd else None, category, stacks.evidence(ranks))
