"""The ranks' stacks, cut down to what a person needs."""

import os
from collections.abc import Sequence

from ...exporters.protocol.records import Frame
from ..model import rendered
from ..observe.stacks import RankStack, RankState, grouped
from ..text.formats import Text, join, number_ranges, printable
from ..text.masking import mask


def _at(frame: Frame | None) -> str:
    return printable(f"{os.path.basename(frame.file)}:{frame.line}") if frame else "?"


def _sentence(group: Sequence[RankStack], with_hosts: bool) -> Text:
    first, many = group[0], len(group) > 1
    numbers = number_ranges(rank.rank for rank in group) + (f" ({first.host})" if with_hosts and not many else "")
    en, zh, at = f"rank{'s' * many} {numbers}", f"rank {numbers} ", _at(first.where)
    be, have, s = ("are", "have", "") if many else ("is", "has", "s")
    if first.state == RankState.EXITED:
        return Text(f"{en} {have} exited", f"{zh}已退出")
    if first.state == RankState.STOPPED:
        return Text(f"{en} {be} stopped by a signal" + f" in {at}" * bool(first.frames), f"{zh}被信号暂停")
    if first.state == RankState.SILENT:
        return Text(f"{en} give{s} no stack (the GIL is held, and ptrace is not allowed)", f"{zh}无法取得调用栈")
    if first.waits_in:
        return Text(f"{en} wait{s} in {first.waits_in} at {at}", f"{zh}在 {at} 等待 {first.waits_in}")
    if first.workers and first.in_loader:
        worker = first.workers[0][0]
        return Text(f"{en} {be} in {at} (DataLoader worker {worker})", f"{zh}位于 {at}（DataLoader 进程 {worker}）")
    return Text(f"{en} {be} in {at}", f"{zh}位于 {at}")


def in_words(ranks: Sequence[RankStack]) -> Text:
    """`ranks 0, 2-3 wait in all_reduce at train.py:40; rank 1 is in dataset.py:88`"""
    alike, with_hosts = grouped(ranks), len({rank.host for rank in ranks}) > 1
    shown = alike if len(alike) <= 4 else [*alike[:2], *alike[-2:]]
    return join((_sentence(group, with_hosts) for group in shown), "; ", "；")


def _lines(frames: Sequence[Frame]) -> list[str]:
    return [printable(mask(f"{f.file}:{f.line} in {f.function}" + f": {f.source}" * bool(f.source))) for f in frames]


def evidence(ranks: Sequence[RankStack]) -> list[str]:
    """A line for each group, the odd one first."""
    firsts = [(number_ranges(r.rank for r in group), group[0].where) for group in reversed(grouped(ranks))]
    return [f"rank {numbers}: {_lines([where])[0]}" for numbers, where in firsts[:4] if where]


def groups(ranks: Sequence[RankStack]) -> list[rendered.StackGroup]:
    return [
        {
            "ranks": [rank.rank for rank in group],
            "hosts": sorted({rank.host for rank in group if rank.host}),
            "state": group[0].state or ("waiting" if group[0].waits_in else "running"),
            "waits_in": group[0].waits_in,
            "where": _at(group[0].where) if group[0].where else None,
            "collectives": dict(zip(("begun", "finished"), group[0].heartbeat.collectives or (), strict=False)),
            "stack": _lines(group[0].frames),
            "workers": [{"worker": number, "stack": _lines(frames)} for number, frames in group[0].workers[:8]],
        }
        for group in grouped(ranks)[:64]
    ]
