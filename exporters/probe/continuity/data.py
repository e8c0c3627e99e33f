"""Where a step's batch comes from: which data set, how it is dealt out, and how far the pass over it has got."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from ...protocol.notes import Feed, Order
from ..training.data_position import Pass

_LARGEST_SUM = 1 << 22  # elements
_known: weakref.WeakKeyDictionary[Any, tuple[int, float] | None] = weakref.WeakKeyDictionary()


def of_pass(current: Pass | None, passes: int) -> Feed | None:
    if not current or (loader := current.loader()) is None:
        return None
    data = sys.modules["torch"].utils.data
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    is_stream = isinstance(loader.dataset, data.IterableDataset)
    is_ordered = type(sampler) is data.SequentialSampler or (
        type(sampler) is data.DistributedSampler and not sampler.shuffle
    )
    is_plain = type(loader.batch_sampler) is data.BatchSampler
    if loader not in _known:
        _known[loader] = None if is_stream else _identity(loader.dataset, sampler)
    size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    return Feed(
        Order.STREAM if is_stream else Order.FIXED if is_ordered and is_plain else Order.SHUFFLED,
        current.batches * size if type(size) is int else None,
        passes,
        _known[loader],
    )


def _identity(dataset: Any, sampler: Any) -> tuple[int, float] | None:
    """Its length, and a sum that no order changes. Reading an item could change a data set's state."""
    torch = sys.modules["torch"]
    if not hasattr(dataset, "__len__"):
        return None
    parts: list[Any] = [getattr(owner, "__dict__", {}).get("indices") for owner in (dataset, sampler)]
    total = 0.0
    for part in (*parts, *(dataset.tensors if type(dataset) is torch.utils.data.TensorDataset else ())):
        if isinstance(part, (list, range)) and len(part) <= _LARGEST_SUM and part and type(part[0]) is int:
            total += sum(part)
        elif torch.is_tensor(part) and part.device.type == "cpu" and part.numel() <= _LARGEST_SUM:
            total += float(part.detach().sum(dtype=torch.float64)) if not part.is_complex() else 0.0
        elif type(part).__name__ == "ndarray" and part.dtype.kind in "iu":
            total += float(part.sum())
    return len(dataset), total
