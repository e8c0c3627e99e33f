"""`trainmedic gpus`, `cordon` and `uncordon`"""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from ...text.formats import number_ranges, size
from ..client import Client
from ..views.terminal import print_json, table

if TYPE_CHECKING:
    from ...api import schemas


def rows(devices: list[schemas.Gpu]) -> list[tuple[object, ...]]:
    found: list[tuple[object, ...]] = [("GPU", "MODEL", "STATE", "UTIL", "MEMORY", "USED BY")]
    for device in devices:
        used, total, busy = device["memory_used_bytes"], device["memory_total_bytes"], device["utilization_ratio"]
        user = (
            f"job {device['job']}" if device["job"] else f"pid {number_ranges(device['pids'])}" * bool(device["pids"])
        )
        state = device["state"] + (f" ({device['reason']})" if device["reason"] else "")
        memory = None if used is None or total is None else f"{size(used)} of {size(total)}"
        found.append(
            (device["index"], device["model"], state, None if busy is None else f"{busy:.0%}", memory, user or None)
        )
    return found


def _print(devices: list[schemas.Gpu], as_json: bool) -> None:
    if as_json:
        print_json(devices)
    else:
        print(
            *table(rows(devices)) if devices else ["No GPU or NPU can be read. `trainmedic doctor` says why."], sep="\n"
        )


def gpus(arguments: Namespace) -> None:
    _print(Client().gpus(), arguments.json)


def cordon(arguments: Namespace) -> None:
    names = [name for word in arguments.devices for name in word.split(",")]
    _print(Client().call("POST", "/gpus/cordon", {"devices": names, "reason": arguments.reason}), arguments.json)
