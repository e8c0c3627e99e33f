"""What the numbers in an out-of-memory message say about the cure."""

import re
from typing import NamedTuple

from ..model.verdict import MemoryPressure
from ..text.formats import Text

_SIZE = r"(\d{1,15}(?:\.\d{1,6})?) ?(bytes|[KMGT]i?B)"
_UNITS = {"b": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_FIGURES = {
    "tried": rf"Tried to allocate {_SIZE}",
    "total": rf"{_SIZE} total capacity|total capaci?ty of {_SIZE}",
    "free": rf"{_SIZE} (?:is )?free",
    "allocated": rf"{_SIZE} (?:already allocated|is allocated by PyTorch)",
    "reserved": rf"{_SIZE} reserved in total",
    "idle": rf"{_SIZE} is reserved by PyTorch but unallocated",
}


class Reading(NamedTuple):
    kind: MemoryPressure
    advice: Text


def _figures(message: str) -> dict[str, float]:
    figures = {}
    for name, pattern in _FIGURES.items():
        if found := re.search(pattern, message):
            number, unit = (group for group in found.groups() if group)
            figures[name] = float(number) * _UNITS[unit[0]]
    return figures


def _show(size: float) -> str:
    return f"{size / (1 << 30):.1f} GiB" if size >= 1 << 30 else f"{size / (1 << 20):.0f} MiB"


def read(message: str) -> Reading | None:
    figures = _figures(message)
    if not {"tried", "total", "free", "allocated"} <= set(figures):
        return None
    tried, total, free, allocated = (figures[name] for name in ("tried", "total", "free", "allocated"))
    idle = figures.get("idle", figures.get("reserved", allocated) - allocated)
    others = total - free - allocated - idle
    if tried > total:
        return Reading(
            MemoryPressure.ONE_TENSOR,
            Text(
                f"One tensor of {_show(tried)} cannot fit a {_show(total)} device: look for a wrong shape, "
                "an unintended broadcast or a very long sequence.",
                f"单个张量需要 {_show(tried)}，超过了设备的 {_show(total)}：请检查形状、意外的广播或过长的序列。",
            ),
        )
    if others > max(0.4 * total, 3 << 30) and tried < others + free:
        return Reading(
            MemoryPressure.STRANGER,
            Text(
                f"This process holds only {_show(allocated + idle)} of {_show(total)}; other processes hold "
                f"{_show(others)}. Find them with `nvidia-smi`. If they are this job's ranks, call "
                "torch.cuda.set_device(local_rank) first, and give torch.load map_location='cpu'.",
                f"本进程只占用 {_show(allocated + idle)}（共 {_show(total)}），其他进程占用了 {_show(others)}。"
                "请用 `nvidia-smi` 查找。若是本任务的其他 rank，请先调用 torch.cuda.set_device(local_rank)，"
                "并给 torch.load 传入 map_location='cpu'。",
            ),
        )
    if idle > tried and idle > 0.1 * total:
        return Reading(
            MemoryPressure.FRAGMENTED,
            Text(
                f"{_show(idle)} is reserved but unused, more than the {_show(tried)} that was asked for: "
                "memory is fragmented. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
                f"有 {_show(idle)} 显存已保留但未使用，多于申请的 {_show(tried)}：显存碎片化。"
                "请设置 PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True。",
            ),
        )
    return Reading(
        MemoryPressure.FULL,
        Text(
            f"The job holds {_show(allocated)} of {_show(total)} and asked for {_show(tried)} more.",
            f"任务已占用 {_show(allocated)}（共 {_show(total)}），又申请了 {_show(tried)}。",
        ),
    )
