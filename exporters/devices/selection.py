"""What every vendor's device reader returns, and which device a rank is on."""

from __future__ import annotations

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

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Device:
        numbered = {name: {int(key): value for key, value in values[name].items()} for name in ("xids", "processes")}
        return cls(**{**values, **numbered})


class NoDevicesError(Exception):
    """This vendor's driver is not on this machine, which is no failure."""


def _chosen(env: Mapping[str, str]) -> list[str]:
    return (env.get("CUDA_VISIBLE_DEVICES") or env.get("ASCEND_RT_VISIBLE_DEVICES") or "").replace(",", " ").split()


def visible_count(devices: Sequence[Device], env: Mapping[str, str]) -> int | None:
    return min(len(devices), len(_chosen(env) or devices)) or None


def named(devices: Sequence[Device], name: str) -> list[Device]:
    """By index, or by the start of a UUID."""
    return [d for d in devices if (name == str(d.index) if name.isdecimal() else name and d.uuid.startswith(name))]


def visible(devices: Sequence[Device], env: Mapping[str, str]) -> list[Device]:
    return [device for name in _chosen(env) for device in named(devices, name)] if _chosen(env) else list(devices)


def variables_for(devices: Sequence[Device]) -> dict[str, str]:
    """Indexes, as many scripts parse them. They are NVML's only if CUDA is told to count as NVML does."""
    indexes = ",".join(str(device.index) for device in devices)
    if devices[0].kind == "npu":
        return {"ASCEND_RT_VISIBLE_DEVICES": indexes}
    return {"CUDA_VISIBLE_DEVICES": indexes, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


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
