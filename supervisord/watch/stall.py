"""When a quiet job deserves a warning, when it is hung, and whose fault that is."""

from collections.abc import Sequence
from typing import NamedTuple

from ...exporters.protocol.records import Member
from ..model.cause import Cause
from ..observe import stacks
from ..observe.observation import Observation
from ..observe.stacks import HiddenCollective, RankStack, RankState
from ..observe.stall_clock import StallClock
from ..text.formats import Text, duration, join, number_ranges, printable
from . import stack_summary

# Seconds, for a job with short steps that has not paused before. Slower steps stretch each.
_WARN_STILL, _WARN_SPINNING, _WARN_BUSY, _WARN_START = 25.0, 40.0, 900.0, 120.0
_UNEVEN, _DEADLOCK, _KEPT_WAITING, _ALONE = 30.0, 90.0, 300.0, 1800.0
_START_UP = 600.0  # for which computing counts as progress under --hang-timeout
_AFTER_THE_LOOP = ("barrier", "monitored_barrier", "destroy_process_group")


class Stall(NamedTuple):
    summary: Text
    rank: int | None
    host: str | None
    category: Cause  # of the diagnosis, should it be stopped for this
    evidence: list[str]


def _stretch(seen: Observation, clock: StallClock, least: float, steps: float, pauses: float) -> float:
    longest = max([*clock.pauses.values(), *(rank.times.longest for rank in seen.stepping)], default=0.0)
    return max(least, steps * (clock.usual_step(seen) or 0.0), pauses * longest)


def _is_watched(seen: Observation, clock: StallClock) -> bool:
    """What a wrapper does once training has ended is its own business."""
    return any(rank.state != RankState.EXITED for rank in clock.ranks) if clock.ranks else seen.step is not None


def is_worth_a_warning(seen: Observation, clock: StallClock) -> bool:
    if _missing(seen) and clock.stuck >= _WARN_SPINNING:
        return True
    if clock.quiet < _WARN_STILL or not _is_watched(seen, clock):
        return False
    usual = clock.usual_step(seen)
    is_awaited = any(rank.waits_in for rank in clock.ranks)
    least = _WARN_START if usual is None and not is_awaited else 3 * (usual or 0.0)
    if clock.quiet < max(least, 2 * clock.pauses.get(clock.place, 0.0)):
        return False
    has_dragged_on = seen.step is not None and clock.quiet >= _stretch(seen, clock, _WARN_BUSY, 10, 2)
    return clock.still >= _WARN_STILL or clock.stuck >= _WARN_SPINNING or has_dragged_on


def is_hung(seen: Observation, clock: StallClock, timeout: float | None) -> bool:
    """Without a timeout, only while nothing at all moves: a pause with no end looks like one that has one."""
    if timeout:
        is_starting = seen.step is None and clock.quiet < timeout + _START_UP
        if (clock.still if is_starting else clock.quiet) > timeout:
            return True
    ranks = clock.ranks
    if clock.still < _UNEVEN or not seen.has_probe_steps or not _is_watched(seen, clock):
        return False
    is_deadlock = any(r.waits_in for r in ranks) and all(r.waits_in or r.state == RankState.EXITED for r in ranks)
    if is_deadlock and len(ranks) >= seen.world_size and _left_early(ranks):
        return clock.still >= _stretch(seen, clock, _UNEVEN, 3, 0)
    if timeout or len(ranks) < seen.world_size or any(rank.state == RankState.STOPPED for rank in ranks):
        return False  # a rank that someone has stopped may be under a debugger
    if any(frame.file.endswith("db.py") and frame.source is None for rank in ranks for frame in rank.frames):
        return False  # pdb
    least = _DEADLOCK if is_deadlock else _KEPT_WAITING if any(rank.waits_in for rank in ranks) else _ALONE
    return clock.still >= _stretch(seen, clock, least, 10, 5)


def _left_early(ranks: Sequence[RankStack]) -> tuple[RankStack, int | None, int | None] | None:
    """A rank that is past its loop while others wait inside theirs, with the batches of each."""
    inside = [r for r in ranks if r.waits_in and r.waits_in not in _AFTER_THE_LOOP and not r.heartbeat.left_loop]
    if not inside:
        return None
    theirs = inside[0].heartbeat.batch
    in_step = inside[0].waits_in in (HiddenCollective.IN_BACKWARD, HiddenCollective.IN_FORWARD)
    for rank in ranks:
        ours = rank.heartbeat.batch if rank.heartbeat.left_loop else None
        if ours is not None and theirs is not None and theirs > ours:
            return rank, ours, theirs
        if rank.state == RankState.EXITED or (in_step and theirs is None and rank.waits_in in _AFTER_THE_LOOP):
            return rank, None, None
    return None


def _missing(seen: Observation) -> Text | None:
    for what, label in ((Member.RANK, "rank"), (Member.NODE, "节点")):
        if came := list(seen.joining.get(what, {}).values()):
            size, address = came[0].size, printable(came[0].address)
            absent = sorted(set(range(size)) - {record.number for record in came})
            who = number_ranges(absent) if all(record.number is not None for record in came) else ""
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


def explain(seen: Observation, clock: StallClock) -> Stall:
    ranks, quiet = clock.ranks, duration(clock.quiet)
    odd, words, category = stacks.odd_one(ranks), stack_summary.in_words(ranks), Cause.HANG
    step = Text() if seen.step is None else Text(f" since step {seen.step}", f"第 {seen.step} 步之后")
    head = Text(
        f"No progress for {quiet}{step.en}" + (f": {words.en}." if words else "."),
        f"{step.zh}已有 {quiet} 没有进展" + (f"：{words.zh}。" if words else "。"),
    )
    number, more = odd.rank if odd else None, _missing(seen) or Text()
    if came := seen.joining.get(Member.RANK):
        absent = set(range(next(iter(came.values())).size)) - {record.number for record in came.values()}
        number = absent.pop() if len(absent) == 1 else None
    elif early := _left_early(ranks):
        odd, ours, theirs = early
        number, category = odd.rank, Cause.COLLECTIVE_MISMATCH
        after = Text(f" after {ours} batches", f"在 {ours} 个 batch 后") if ours is not None else Text()
        within = Text(f"batch {theirs}", f"第 {theirs} 个 batch ") if theirs else Text("theirs", "循环")
        more = Text(
            f"Rank {number} has left its loop{after.en} while the others wait in {within.en}: the ranks' inputs are "
            "uneven, which a restart cannot cure.",
            f"Rank {number} {after.zh}已退出循环，其他 rank 仍在{within.zh}中等待：各 rank 的输入数量不一致，"
            "重启无法解决。",
        )
    return Stall(join([head, more]), number, odd.host if odd else None, category, stack_summary.evidence(ranks))
