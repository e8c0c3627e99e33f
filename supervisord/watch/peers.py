"""Comparing ranks with each other: who is slow, whose gradient is odd, whose weights or data are not as meant."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...exporters.devices.selection import Device
from ..model.finding import Finding
from ..observe.observation import Observation
from ..observe.rank import Rank
from ..text.formats import Text, join, number_ranges, printable

_LEAST_STEPS = 16
_LEAST_LAG, _LEAST_SHARE = 0.01, 0.1  # seconds, and of the step
_OUTLIER = 10.0
_SAME_WEIGHTS = 2e-6


def find(seen: Observation, devices: Mapping[int, Device]) -> Iterator[Finding]:
    ranks = seen.stepping
    if len(ranks) > 1:
        found = (_straggler(ranks, devices), _outlier(seen), _drift(seen, ranks), _same_data(seen, ranks))
        yield from filter(None, (*found, _same_order(ranks)))


def _lag(ranks: Sequence[Rank], series: Callable[[Rank], Sequence[float]]) -> tuple[Rank, float] | None:
    """The slowest rank, if its quick steps are slower than the others' slow ones; and by how much, typically."""
    times = [sorted(series(rank)) for rank in ranks]
    if min(map(len, times)) < _LEAST_STEPS:
        return None
    slowest = max(range(len(ranks)), key=lambda i: times[i][len(times[i]) // 2])
    own, others = times[slowest], times[:slowest] + times[slowest + 1 :]
    gap = own[len(own) // 8] - statistics.median_low(t[-1 - len(t) // 4] for t in others)
    if gap < max(_LEAST_LAG, _LEAST_SHARE * statistics.median(ranks[slowest].times.seconds)):
        return None
    return ranks[slowest], own[len(own) // 2] - statistics.median_low(t[len(t) // 2] for t in others)


def _straggler(ranks: Sequence[Rank], devices: Mapping[int, Device]) -> Finding | None:
    loading = _lag(ranks, lambda rank: list(rank.times.data))
    if not (slow := _lag(ranks, lambda rank: list(rank.times.own)) or loading):
        return None
    rank, lag = slow
    device, share = devices.get(rank.number), min(lag / statistics.median(rank.times.seconds), 1)
    reasons = [name for name, is_on in device.throttled.items() if is_on] if device else []
    ours = {other.pid for other in ranks}
    if loading and loading[0] is rank and loading[1] > lag / 2:
        why = Text(
            "The time goes into data loading: check its shard, its disk and its workers.",
            "时间花在数据加载上：请检查它的数据分片、磁盘和 DataLoader 进程。",
        )
    elif device and reasons:
        said = ", ".join(reasons)
        why = Text(
            f"GPU {device.index} is throttled ({said}): check its cooling and power.",
            f"GPU {device.index} 被降频（{said}）：请检查散热和供电。",
        )
    elif device and (sharers := sorted(set(device.processes) - {rank.pid})) and ours & set(device.processes):
        said = number_ranges(sharers)
        why = Text(
            f"It shares GPU {device.index} with pid {said}: give it a device of its own.",
            f"它与进程 {said} 共用 GPU {device.index}：请让它独占设备。",
        )
    else:
        why = Text(
            "Look for work that only it does, or for a busy host, with `trainmedic stacks`.",
            "请用 `trainmedic stacks` 查看是否有只由它做的工作，或主机是否繁忙。",
        )
    head = Text(
        f"{_name(rank, ranks)} is {lag * 1000:.0f} ms a step slower than the others, who wait {share:.0%} "
        "of each step for it.",
        f"{_name(rank, ranks)} 每步比其他 rank 慢 {lag * 1000:.0f} ms，其他 rank 每步有 {share:.0%} 的时间在等它。",
    )
    return Finding("straggler", "straggler", join([head, why]), rank.number, alerts=True)


def _name(rank: Rank, ranks: Sequence[Rank]) -> str:
    host = rank.hello.get("host")
    is_telling = any(other.hello.get("host") != host for other in ranks)
    return f"Rank {rank.number}" + (printable(f" ({host})") if is_telling else "")


def _common(samples: Sequence[Mapping[int, float]]) -> list[list[float]]:
    """The ranks' values at each step that all of them sampled."""
    copies = [dict(each) for each in samples]
    return [[each[step] for each in copies] for step in sorted(set(copies[0]).intersection(*copies))]


def _stands_out(values: Sequence[float]) -> tuple[int, float] | None:
    finite = [value if math.isfinite(value) else math.inf for value in values]
    top = finite.index(max(finite))
    usual = max(finite[:top] + finite[top + 1 :]) if len(finite) < 4 else statistics.median_low(finite)
    return (top, finite[top] / usual) if 0 < usual < math.inf and finite[top] > _OUTLIER * usual else None


def outlier(seen: Observation) -> tuple[Rank, float] | None:
    """The rank whose own gradient was far above the others' on three samples in a row, and by what factor."""
    ranks = seen.stepping
    tops = [_stands_out(values) for values in _common([rank.own_norms for rank in ranks])] if len(ranks) > 1 else []
    for a, b, c in zip(tops, tops[1:], tops[2:], strict=False):
        if a and b and c and a[0] == b[0] == c[0]:
            return ranks[a[0]], min(a[1], b[1], c[1])
    return None


def _outlier(seen: Observation) -> Finding | None:
    ranks = seen.stepping
    if found := outlier(seen):
        rank, factor = found
        head = Text(
            f"{_name(rank, ranks)}'s own gradient is {factor:.3g} times the others', before the all-reduce.",
            f"{_name(rank, ranks)} 自身的梯度（all-reduce 之前）是其他 rank 的 {factor:.3g} 倍。",
        )
    else:
        first = [rank for rank in ranks if rank.first_bad_loss and rank.first_bad_loss["sudden"]]
        rank = min(first, key=lambda rank: (rank.first_bad_loss or {})["step"], default=ranks[0])
        step = (rank.first_bad_loss or {}).get("step")
        others = [other for other in ranks if other is not rank]
        if not first or not all(
            o.last["step"] >= step and (o.first_bad_loss or {}).get("step") != step for o in others
        ):
            return None
        head = Text(
            f"{_name(rank, ranks)} alone had a NaN or infinite loss at step {step}.",
            f"第 {step} 步只有 {_name(rank, ranks)} 的损失为 NaN 或无穷大。",
        )
    advice = Text("Look at that rank's data, and at its device.", "请检查该 rank 的数据和设备。")
    return Finding("outlier", "gradient_outlier", join([head, advice]), rank.number, alerts=True)


def _differ(one: float, other: float) -> bool:
    return math.isfinite(one + other) and not math.isclose(one, other, rel_tol=_SAME_WEIGHTS)


def _drift(seen: Observation, ranks: Sequence[Rank]) -> Finding | None:
    samples = _common([rank.weights for rank in ranks])
    apart = [any(_differ(value, values[0]) for value in values) for values in samples]
    # Ranks that neither DDP wraps nor began alike may hold different parts of one model.
    are_replicas = seen.replicated_over == {seen.world_size} or (not seen.replicated_over and apart[:1] == [False])
    if not are_replicas or apart[-2:] != [True, True]:
        return None
    usual = statistics.median_low(samples[-1]) if len(ranks) > 2 else samples[-1][0]
    odd = [rank.number for rank, value in zip(ranks, samples[-1], strict=True) if _differ(value, usual)]
    listed = number_ranges(odd)
    summary = Text(
        f"The replicas have different weights: rank {listed} differs from the rest. Wrap the whole model in "
        "DistributedDataParallel and call it through the wrapper, not `.module`; give every rank the same learning "
        "rate and checkpoint; and change weights on all ranks or on none.",
        f"各副本的权重不一致：rank {listed} 与其余不同。请用 DistributedDataParallel 包装整个模型并通过包装器调用"
        "（不要用 `.module`），各 rank 使用相同的学习率和检查点，且不要只在部分 rank 上修改权重。",
    )
    return Finding("drift", "replica_drift", summary, odd[0] if len(odd) == 1 else None, alerts=True)


def _same_data(seen: Observation, ranks: Sequence[Rank]) -> Finding | None:
    if seen.replicated_over != {seen.world_size} or len(ranks) < seen.world_size:
        return None  # tensor-parallel ranks rightly read the same
    datasets = {rank.epochs[0].get("dataset") if rank.epochs else None for rank in ranks}
    norms = [values for values in _common([rank.own_norms for rank in ranks]) if 0 < values[0] < math.inf]
    if (len(datasets) > 1 or None in datasets) and (len(norms) < 3 or any(len(set(values)) > 1 for values in norms)):
        return None
    summary = Text(
        f"All {len(ranks)} ranks read the same data, so they repeat each other's work. Give the DataLoader "
        "sampler=DistributedSampler(dataset), or shard or seed the data by rank.",
        f"{len(ranks)} 个 rank 读取的是同一份数据，在重复彼此的工作。"
        "请给 DataLoader 传入 sampler=DistributedSampler(dataset)，或按 rank 切分数据、设置随机种子。",
    )
    return Finding("same data", "same_data", summary, alerts=True)


def _same_order(ranks: Sequence[Rank]) -> Finding | None:
    orders = [(epoch["order"], epoch["length"]) for epoch in ranks[0].epochs if epoch.get("order")]
    if not any(one == other for one, other in itertools.pairwise(orders)):
        return None
    summary = Text(
        "Every epoch has the same order, because set_epoch is never called. Call sampler.set_epoch(epoch) before "
        "each pass over the DataLoader.",
        "每个 epoch 的数据顺序都相同，因为没有调用 set_epoch。请在每轮遍历 DataLoader 之前调用 "
        "sampler.set_epoch(epoch)。",
    )
    return Finding("set_epoch", "no_set_epoch", summary, alerts=True)
