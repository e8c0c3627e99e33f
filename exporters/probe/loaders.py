"""DataLoaders: the time spent waiting for them, and a limit on their workers."""

from __future__ import annotations

import time
from typing import Any

from .channel import channel, settings
from .patching import Call, Part
from .steps import steps

_most_workers = 0


def install(dataloader: Any) -> None:
    part = Part("data loading")
    part.wrap(dataloader._BaseDataLoaderIter, "__next__", _before_batch, _after_batch)
    part.wrap(dataloader.DataLoader, "__init__", _limit_workers)


def _before_batch(call: Call) -> None:
    call.note = time.perf_counter(), steps.data_seconds


def _after_batch(call: Call, _: Any) -> None:
    began, earlier = call.note  # from `earlier`, so that a loader inside a loader counts once
    steps.data_seconds = earlier + time.perf_counter() - began


def _limit_workers(call: Call) -> None:
    global _most_workers
    workers, limit = call.get(6, "num_workers", 0), settings.get("max_workers")
    if not isinstance(workers, int):
        return
    if limit and workers > limit:
        workers = limit
        call.set(6, "num_workers", limit)
        channel.send("applied", {"setting": "max_workers", "value": limit})
    if workers > _most_workers:
        _most_workers = workers
        channel.send("loader", {"workers": workers})
