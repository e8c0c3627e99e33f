"""DataLoaders: the time spent waiting for them, their passes, and a limit on their workers."""

from __future__ import annotations

import time
from typing import Any

from ...protocol.records import Adjustment, Applied, LoaderBuilt
from ..channel import channel, settings
from ..heartbeat import thread
from ..patching import FAILED, Call, Part
from ..training.data_position import Pass, Source, data_position, describe
from ..training.steps import steps

_most_workers = 0
_describing = Part("sampler check")


def install(data: Any) -> None:
    part, worker = Part("data loading"), thread.WorkerBeat()
    part.wrap(data.dataloader._BaseDataLoaderIter, "__next__", _before_batch, _after_batch)
    part.wrap(data.dataloader.DataLoader, "__init__", _limit_workers)
    part.wrap(data.dataloader.DataLoader, "__iter__", after=_after_iter)
    for fetcher in (data._utils.fetch._MapDatasetFetcher, data._utils.fetch._IterableDatasetFetcher):
        part.wrap(fetcher, "fetch", worker.before_fetch, worker.after_fetch)


def _after_iter(call: Call, batches: Any) -> None:
    if hasattr(batches, "_num_yielded"):
        loader = call.args[0]
        batches._trainmedic_source = Source(loader)
        batches._trainmedic_pass = Pass(batches._trainmedic_source, _describing.run(describe, loader))


def _before_batch(call: Call) -> None:
    call.note = time.perf_counter(), steps.data_seconds


def _after_batch(call: Call, batch: Any) -> None:
    began, earlier = call.note  # from `earlier`, so that a loader inside a loader counts once
    steps.data_seconds = earlier + time.perf_counter() - began
    data_position.batches += 1
    data_position.newest = current = getattr(call.args[0], "_trainmedic_pass", None)
    if current:
        current.is_over = batch is FAILED
        current.batches += not current.is_over


def _limit_workers(call: Call) -> None:
    global _most_workers
    workers, limit = call.get(6, "num_workers", 0), settings.max_workers
    if not isinstance(workers, int):
        return
    if limit and workers > limit:
        workers = limit
        call.set(6, "num_workers", limit)
        channel.send(Applied(Adjustment.MAX_WORKERS, limit))
    if workers > _most_workers:
        _most_workers = workers
        channel.send(LoaderBuilt(workers))
