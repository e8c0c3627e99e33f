"""What is wrong between a job and its machines: crowded devices, the slow network, resources that are running out."""

from collections.abc import Iterator, Mapping, Sequence

from ...exporters.protocol.devices import Device
from ...exporters.protocol.records import Resource
from ..model.finding import Finding, FindingKind
from ..observe.observation import Observation
from ..text.formats import Text, duration, join, number_ranges, printable, size

_RESOURCES = {
    Resource.MEMORY: (
        FindingKind.MEMORY_RUNNING_OUT,
        Text("Host memory", "主机内存"),
        Text(
            "Look for a list that keeps tensors or losses (use .item()), or use fewer DataLoader workers.",
            "请检查是否有列表不断保存张量或损失（应使用 .item()），或减少 DataLoader 进程数。",
        ),
    ),
    Resource.FILES: (
        FindingKind.FILES_RUNNING_OUT,
        Text("File descriptors", "文件描述符"),
        Text(
            "Close what the job opens, copy batches that it keeps from DataLoader workers, or raise `ulimit -n`.",
            "请关闭任务打开的文件，对需要保留的 DataLoader batch 先做复制，或调大 `ulimit -n`。",
        ),
    ),
    Resource.SHM: (
        FindingKind.SHM_RUNNING_OUT,
        Text("/dev/shm"),
        Text(
            "Copy batches that the job keeps from DataLoader workers, or enlarge it (Docker: --shm-size).",
            "请对需要保留的 DataLoader batch 先做复制，或扩大它（Docker：--shm-size）。",
        ),
    ),
    Resource.DISK: (
        FindingKind.DISK_RUNNING_OUT,
        Text("The checkpoint disk", "检查点所在磁盘"),
        Text("Free some space, or keep fewer checkpoints.", "请清理空间，或少保留一些检查点。"),
    ),
}


def find(seen: Observation, devices: Mapping[str, Sequence[Device]]) -> Iterator[Finding]:
    """`devices` are by host."""
    pids: dict[str, dict[int | None, int]] = {}
    for rank in seen.stepping if any(devices.values()) else ():
        pids.setdefault(rank.host, {})[rank.pid] = rank.number
    yield from filter(None, (_crowding(ranks, devices.get(host, ())) for host, ranks in pids.items()))
    if seen.network.fell_back(seen.step is not None):
        summary = Text(
            "NCCL is using sockets and not InfiniBand, which is many times slower between nodes. Unset "
            "NCCL_IB_DISABLE, check `ibstat` and NCCL_IB_HCA, install libibverbs, and give a container "
            "/dev/infiniband.",
            "NCCL 没有使用 InfiniBand 而是退回到了 socket，节点间通信会慢很多倍。请取消 NCCL_IB_DISABLE，"
            "检查 `ibstat` 和 NCCL_IB_HCA，安装 libibverbs，容器中需挂载 /dev/infiniband。",
        )
        yield Finding("sockets", FindingKind.NCCL_SOCKET_FALLBACK, summary, alerts=True, evidence=seen.network.evidence)
    for resource, (number, host, (left, rate, seconds)) in list(seen.shortages.items()):
        kind, name, advice = _RESOURCES[resource]
        amount = (lambda count: f"{count:,.0f}") if resource == Resource.FILES else size
        where = f"rank {number}" if resource == Resource.FILES else printable(host)
        head = Text(
            f"{name.en} will run out on {where} in about {duration(seconds)}: {amount(left)} left, and "
            f"{amount(60 * rate)} more used each minute.",
            f"{where} 的{name.get('zh')}约 {duration(seconds)} 后耗尽：剩余 {amount(left)}，每分钟消耗 "
            f"{amount(60 * rate)}。",
        )
        at_fault = number if resource == Resource.FILES else None
        yield Finding(f"out of {resource}", kind, join([head, advice]), at_fault, alerts=True)


def _crowding(ranks: Mapping[int | None, int], devices: Sequence[Device]) -> Finding | None:
    holders = [(device, [pid for pid in device.processes if pid in ranks]) for device in devices]
    device, pids = max(holders, key=lambda pair: len(pair[1]), default=(None, []))
    if not device or len(pids) < 2 or len(devices) < 2:
        return None  # on a machine with one device, sharing it is meant
    elsewhere = {pid for other, theirs in holders if other is not device for pid in theirs}
    strays = [pid for pid in pids if pid in elsewhere] or pids
    listed, held = number_ranges(ranks[pid] for pid in pids), size(sum(device.processes[pid] or 0 for pid in pids))
    summary = Text(
        f"Ranks {listed} all hold memory on GPU {device.index} ({held} together). Call "
        "torch.cuda.set_device(local_rank) before anything touches CUDA or pins memory, and give torch.load "
        "map_location='cpu'.",
        f"Rank {listed} 都占用了 GPU {device.index} 的显存（共 {held}）。请在使用 CUDA 或锁页内存之前调用 "
        "torch.cuda.set_device(local_rank)，并给 torch.load 传入 map_location='cpu'。",
    )
    return Finding(
        "crowding", FindingKind.GPU_CROWDING, summary, ranks[strays[0]] if len(strays) == 1 else None, alerts=True
    )


def of_unreachable(why: Text, job_id: int) -> Finding:
    summary = Text(
        f"Out of sight: {why.en}. Nothing is restarted until it answers, as it may still be training. "
        f"If it is gone for good: trainmedic cancel --force {job_id}",
        f"失去联系：{why.zh}。它可能仍在训练，恢复联系之前不会重启。"
        f"如确认它不会恢复：trainmedic cancel --force {job_id}",
    )
    return Finding("blind", FindingKind.HOST_UNREACHABLE, summary, alerts=True)
