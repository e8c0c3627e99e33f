"""Where each rank stands, which of them agree, and who is the odd one."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...exporters.probe.heartbeat.stack import Frame
from ..text.formats import Text, join, number_ranges, printable
from ..text.masking import mask
from .observation import Observation
from .rank import Record

IN_BACKWARD, IN_FORWARD = "all_reduce (in backward)", "a broadcast (in forward)"
STOPPED, EXITED, SILENT = "stopped", "exited", "silent"
_STALE_SECONDS = 12.0
_SYNCHRONISES = re.compile(r"\.(?:item|cpu|tolist|numpy|synchronize)\(")


@dataclass(frozen=True)
class Standing:
    """Of one rank. Ranks that agree have equal `place`s."""

    rank: int
    host: str | None
    pid: int | None
    frames: tuple[Frame, ...] = ()
    waits_in: str | None = None
    state: str | None = None  # STOPPED, EXITED or SILENT
    workers: tuple[tuple[int, tuple[Frame, ...]], ...] = ()  # those that are in the middle of a batch
    pulse: Record = field(default_factory=dict)

    @property
    def in_loader(self) -> bool:
        return any(f.source is None and f.file.startswith("torch/utils/data/") for f in self.frames)

    @property
    def where(self) -> Frame | None:
        """The line of the job's own code that holds it up."""
        frames = self.workers[0][1] if self.workers and self.in_loader else self.frames
        return next((frame for frame in frames if frame.source is not None), frames[0] if frames else None)

    @property
    def place(self) -> tuple[Any, ...]:
        return self.state, self.waits_in, self.where and self.where[:2]


def _waits_in(frames: Sequence[Frame], pulse: Record, has_device: bool) -> str | None:
    inner = [frame for frame in frames if frame.source is None]
    begun, finished = pulse.get("collectives") or (None, None)
    calls = [f.function for f in inner if f.file.endswith("distributed_c10d.py") and not f.function.startswith("_")]
    if calls:
        return calls[-1]
    if any(frame.file.endswith("nn/parallel/distributed.py") for frame in inner[:2]):
        return IN_FORWARD
    if begun == finished is not None:
        return None
    if inner and inner[0].file.startswith("torch/autograd/"):
        return IN_BACKWARD
    if any(f.file.startswith(("torch/utils/data/", "torch/serialization")) for f in inner):
        return None
    source = next((frame.source for frame in frames if frame.source is not None), "")
    is_blocked = ".wait(" in source or (has_device and _SYNCHRONISES.search(source))
    is_pending = begun is not None and has_device  # the host runs ahead, and blocks wherever the queue is full
    in_library = bool(inner) and inner[0].file.startswith(("torch/distributed/", "deepspeed/comm/"))
    return "a collective" if is_blocked or is_pending or in_library else None


def _frames(pulse: Record | None) -> tuple[Frame, ...]:
    return tuple(Frame(*frame) for frame in (pulse or {}).get("stack", ()))


def standings(seen: Observation, live: Iterable[Record] = ()) -> list[Standing]:
    """`live` are stacks that were taken just now, in the form of pulses."""
    fresh = {key: pulse for key, pulse in list(seen.pulses.items()) if pulse["time"] > seen.now - _STALE_SECONDS}
    for pulse in live:
        fresh[pulse["host"], pulse["pid"]] = {**fresh.get((pulse["host"], pulse["pid"]), {}), **pulse}
    keys = {p["claim"]: key for key, p in reversed(fresh.items()) if p.get("claim") is not None and "worker" not in p}
    keys |= {rank.number: (rank.hello.get("host", ""), rank.pid) for rank in list(seen.ranks.values()) if rank.pid}
    workers: dict[tuple[str, int], list[tuple[int, tuple[Frame, ...]]]] = {}
    for pulse in fresh.values():
        if "worker" in pulse:
            workers.setdefault((pulse["host"], pulse["parent"]), []).append((pulse["worker"], _frames(pulse)))
    found, has_peers = [], len(keys) > 1 or seen.world_size > 1 or bool(seen.joining)
    for number, key in sorted(keys.items()):
        rank, beat, on_node = seen.ranks.get(number), fresh.get(key), seen.vitals.get(key[0], {}).get("processes", {})
        frames, process = _frames(beat), on_node.get(str(key[1]))
        state = EXITED if rank and rank.exit else STOPPED if process and process[2] else None if frames else SILENT
        waits = _waits_in(frames, beat, bool(rank and rank.device)) if beat and has_peers and not state else None
        found.append(Standing(number, *key, frames, waits, state, tuple(sorted(workers.get(key, ()))), beat or {}))
    return found


def grouped(ranks: Iterable[Standing]) -> list[list[Standing]]:
    """Those that wait first, and the larger groups before the smaller."""
    groups: dict[object, list[Standing]] = {}
    for rank in ranks:
        groups.setdefault(rank.place, []).append(rank)
    return sorted(groups.values(), key=lambda group: (not group[0].waits_in, -len(group)))


def odd_one(ranks: Sequence[Standing]) -> Standing | None:
    """The rank that the others are waiting for, where one stands out."""
    groups, free = grouped(ranks), [rank for rank in ranks if not rank.waits_in]
    if len(free) == 1:
        return free[0]
    if free:
        stopped = [rank for rank in free if rank.state == STOPPED]
        is_alone = len(groups) == 2 and len(groups[1]) == 1 < len(groups[0])
        return stopped[0] if len(stopped) == 1 else groups[1][0] if is_alone else None
    counts = [(rank.pulse.get("collectives") or [None])[0] for rank in ranks]
    if None not in counts and counts and counts.count(min(counts)) == 1:
        return ranks[counts.index(min(counts))]
    return groups[-1][0] if len(groups) == 2 and len(groups[1]) == 1 < len(groups[0]) else None


def _at(frame: Frame | None) -> str:
    return printable(f"{os.path.basename(frame.file)}:{frame.line}") if frame else "?"


def _sentence(group: Sequence[Standing], with_hosts: bool) -> Text:
    first, many = group[0], len(group) > 1
    numbers = number_ranges(rank.rank for rank in group) + (f" ({first.host})" if with_hosts and not many else "")
    en, zh, at = f"rank{'s' * many} {numbers}", f"rank {numbers} ", _at(first.where)
    be, have, s = ("are", "have", "") if many else ("is", "has", "s")
    if first.state == EXITED:
        return Text(f"{en} {have} exited", f"{zh}已退出")
    if first.state == STOPPED:
        return Text(f"{en} {be} stopped by a signal" + f" in {at}" * bool(first.frames), f"{zh}被信号暂停")
    if first.state == SILENT:
        return Text(f"{en} give{s} no stack (the GIL is held, and ptrace is not allowed)", f"{zh}无法取得调用栈")
    if first.waits_in:
        return Text(f"{en} wait{s} in {first.waits_in} at {at}", f"{zh}在 {at} 等待 {first.waits_in}")
    if first.workers and first.in_loader:
        worker = first.workers[0][0]
        return Text(f"{en} {be} in {at} (DataLoader worker {worker})", f"{zh}位于 {at}（DataLoader 进程 {worker}）")
    return Text(f"{en} {be} in {at}", f"{zh}位于 {at}")


def in_words(ranks: Sequence[Standing]) -> Text:
    """`ranks 0, 2-3 wait in all_reduce at train.py:40; rank 1 is in dataset.py:88`"""
    groups, with_hosts = grouped(ranks), len({rank.host for rank in ranks}) > 1
    shown = groups if len(groups) <= 4 else [*groups[:2], *groups[-2:]]
    return join((_sentence(group, with_hosts) for group in shown), "; ", "；")


def _lines(frames: Sequence[Frame]) -> list[str]:
    return [printable(mask(f"{f.file}:{f.line} in {f.function}" + f": {f.source}" * bool(f.source))) for f in frames]


def evidence(ranks: Sequence[Standing]) -> list[str]:
    """A line for each group, the odd one first."""
    firsts = [(number_ranges(r.rank for r in group), group[0].where) for group in reversed(grouped(ranks))]
    return [f"rank {numbers}: {_lines([where])[0]}" for numbers, where in firsts[:4] if where]


def to_json(ranks: Sequence[Standing]) -> list[dict[str, Any]]:
    return [
        {
            "ranks": [rank.rank for rank in group],
            "hosts": sorted({rank.host for rank in group if rank.host}),
            "state": group[0].state or ("waiting" if group[0].waits_in else "running"),
            "waits_in": group[0].waits_in,
            "where": _at(group[0].where) if group[0].where else None,
            "collectives": dict(zip(("begun", "finished"), group[0].pulse.get("collectives") or (), strict=False)),
            "stack": _lines(group[0].frames),
            "workers": [{"worker": number, "stack": _lines(frames)} for number, frames in group[0].workers[:8]],
        }
        for group in grouped(ranks)[:64]
    ]
