"""What every vendor's device reader returns, and which device a rank is on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Device:
    index: int
    uuid: str
    model: str
    kind: str  # as torch names it: "cuda" or "npu"
    values: dict[str, float] = field(default_factory=dict)  # what the device does not support is absent
    throttled: dict[str, bool] = field(default_factory=dict)
    ecc_errors: dict[str, int] = field(default_factory=dict)
    xids: dict[int, int] = field(default_factory=dict)
    processes: dict[int, int | None] = field(default_factory=dict)  # the host's pid -> bytes

    @property
    def is_idle(self) -> bool:
        """A process in another container is not listed, but its memory is. An idle NPU holds some itself."""
        most = (1 if self.kind == "cuda" else 4) << 30
        return bool(self.values.get("up")) and not self.processes and self.values.get("memory_used_bytes", 0) < most


class NoDevicesError(Exception):
    """This vendor's driver is not on this machine, which is no failure."""


def visible_count(devices: Sequence[Device], env: Mapping[str, str]) -> int | None:
    chosen = env.get("CUDA_VISIBLE_DEVICES") or env.get("ASCEND_RT_VISIBLE_DEVICES")
    return (min(len(devices), len(chosen.split(","))) if chosen else len(devices)) or None


def of_rank(devices: Sequence[Device], claim: Mapping[str, Any], pid: int | None) -> Device | None:
    """By UUID, which survives CUDA_VISIBLE_DEVICES and containers; failing that by pid; never by a guess."""
    if uuid := claim.get("uuid"):
        wanted = uuid.lower().removeprefix("gpu-")
        if found := [device for device in devices if device.uuid.lower().removeprefix("gpu-") == wanted]:
            return found[0]
    if holding := [device for device in devices if pid in device.processes]:
        return max(holding, key=lambda device: device.processes[pid or 0] or 0)
    if claim.get("kind") == "npu":  # NPUs have one numbering, unlike NVML and CUDA
        npus = [device for device in devices if device.kind == "npu"]
        visible = [int(word) for word in (claim.get("visible") or "").split(",") if word.strip().isdecimal()]
        order = visible or range(len(npus))
        if claim["index"] < len(order) and order[claim["index"]] < len(npus):
            return npus[int(order[claim["index"]])]
    return None
