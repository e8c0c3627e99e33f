"""Taking stacks: by py-spy where it is allowed, and from the probe's pulses everywhere else."""

import socket
from typing import Any

import psutil

from ....exporters import py_spy
from ....exporters.protocol.records import Record
from ...observe import stacks
from ...observe.stacks import RankState
from ...runner import processes
from ...watch import stack_summary
from .observer import Following


def _speaks(rank: stacks.RankStack) -> bool:
    return bool(rank.frames) and not rank.heartbeat.is_spied


def _spied(following: Following, only_silent: bool) -> list[Record]:
    known, here = stacks.of_ranks(following.seen), socket.gethostname()
    wanted = [rank for rank in known if rank.state != RankState.EXITED and not (only_silent and _speaks(rank))]
    pids = {rank.pid: rank.rank for rank in wanted if rank.pid and rank.host == here}
    root = following.nodes.spools[0].journal.get("job", {})
    if not following.spec.is_local or not root.get("pid") or not processes.is_alive(root["pid"], root["started"]):
        return []
    try:
        if not any(rank.heartbeat.batches is not None or rank.rank in following.seen.ranks for rank in known):
            pids = py_spy.ranks_under(root["pid"])
    except psutil.Error:
        return []
    return py_spy.pulses({pid: rank for pid, rank in pids.items() if following.owns(pid)})


def fill_in(following: Following) -> None:
    """For the ranks that say nothing themselves: they hold the GIL, are stopped, or have no probe."""
    following.add(_spied(following, only_silent=True))


def now(following: Following, language: str) -> dict[str, Any]:
    live = _spied(following, only_silent=False)
    ranks = stacks.of_ranks(following.seen, live)
    odd = stacks.odd_one(ranks) if any(rank.waits_in for rank in ranks) else None
    return {
        "summary": stack_summary.in_words(ranks).get(language),
        "rank": odd and odd.rank,
        "step": following.seen.step,
        "quiet_seconds": round(following.clock.quiet, 1),
        "source": "py-spy" if live else "probe",
        "groups": stack_summary.groups(ranks),
    }
