"""Comparing ranks with each other: who is slow, whose gradient is odd, whose weights or data are not as meant."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...exporters.protocol.devices import Device
from ..model.finding import Finding, FindingKind
from ..observe import gradient_outlier
from ..observe.observation import Observation
from ..observe.rank import Rank
from ..observe.series import at_shared_steps
from ..text.formats import Text, join, number_ranges, printable

_LEAST_STEPS = 16
_LEAST_LAG, _LEAST_SHARE = 0.01, 0.1  # seconds, and of the step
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
    return Finding("straggler", FindingKind.STRAGGLER, join([head, why]), rank.number, alerts=True)


def _name(rank: Rank, ranks: Sequence[Rank]) -> str:
    host = rank.host
    is_telling = any(other.host != host for other in ranks)
    return f"Rank {rank.number}" + (printable(f" ({host})") if is_telling else "")


def _outlier(seen: Observation) -> Finding | None:
    ranks = seen.stepping
    if found := gradient_outlier.find(seen):
        rank, factor = found
        head = Text(
            f"{_name(rank, ranks)}'s own gradient is {factor:.3g} times the others', before the all-reduce.",
            f"{_name(rank, ranks)} 自身的梯度（all-reduce 之前）是其他 rank 的 {factor:.3g} 倍。",
        )
    else:
        bad_at = {rank.number: rank.first_bad_loss.step or 0 for rank in ranks if rank.first_bad_loss}
        sudden = [rank for rank in ranks if rank.first_bad_loss and rank.first_bad_loss.sudden]
        if not sudden:
            return None
        rank = min(sudden, key=lambda rank: bad_at[rank.number])
        step, others = bad_at[rank.number], [other for other in ranks if other is not rank]
        if any((other.last.step or 0) < step or bad_at.get(other.number) == step for other in others):
            return None
        head = Text(
            f"{_name(rank, ranks)} alone had a NaN or infinite loss at step {step}.",
            f"第 {step} 步只有 {_name(rank, ranks)} 的损失为 NaN 或无穷大。",
        )
    advice = Text("Look at that rank's data, and at its device.", "请检查该 rank 的数据和设备。")
    return Finding("outlier", FindingKind.GRADIENT_OUTLIER, join([head, advice]), rank.number, alerts=True)


def _differ(one: float, other: float) -> bool:
    return math.isfinite(one + other) and not math.isclose(one, other, rel_tol=_SAME_WEIGHTS)


def _drift(seen: Observation, ranks: Sequence[Rank]) -> Finding | None:
    samples = at_shared_steps([rank.weights for rank in ranks])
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
    return Finding("drift", FindingKind.REPLICA_DRIFT, summary, odd[0] if len(odd) == 1 else None, alerts=True)


def _same_data(seen: Observation, ranks: Sequence[Rank]) -> Finding | None:
    if seen.replicated_over != {seen.world_size} or len(ranks) < seen.world_size:
        return None  # tensor-parallel ranks rightly read the same
    datasets = {rank.epochs[0].dataset if rank.epochs else None for rank in ranks}
    norms = [values for values in at_shared_steps([rank.own_norms for rank in ranks]) if 0 < values[0] < math.inf]
    if (len(datasets) > 1 or None in datasets) and (len(norms) < 3 or any(len(set(values)) > 1 for values in norms)):
        return None
    summary = Text(
        f"All {len(ranks)} ranks read the same data, so they repeat each other's work. Give the DataLoader "
        "sampler=DistributedSampler(dataset), or shard or seed the data by rank.",
        f"{len(ranks)} 个 rank 读取的是同一份数据，在重复彼此的工作。"
        "请给 DataLoader 传入 sampler=DistributedSampler(dataset)，或按 rank 切分数据、设置随机种子。",
    )
    return Finding("same data", FindingKind.SAME_DATA, summary, alerts=True)


def _same_order(ranks: Sequence[Rank]) -> Finding | None:
    orders = [(epoch.order, epoch.length) for epoch in ranks[0].epochs if epoch.order]
    if not any(one == other for one, other in itertools.pairwise(orders)):
        return None
    summary = Text(
        "Every epoch has the same order, because set_epoch is never called. Call sampler.set_epoch(epoch) before "
        "each pass over the DataLoader.",
        "每个 epoch 的数据顺序都相同，因为没有调用 set_epoch。请在每轮遍历 DataLoader 之前调用 "
        "sampler.set_epoch(epoch)。",
    )
    return Finding("set_epoch", FindingKind.NO_SET_EPOCH, summary, alerts=True)
