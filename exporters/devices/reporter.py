"""On each node of a cluster job: print its devices' readings every few seconds, until nobody reads them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import select
import time

from . import ascend, nvml
from .selection import Device

SECONDS = 5


def main() -> None:
    readers, closed = (nvml.Reader(), ascend.read), select.poll()
    closed.register(1, 0)
    while True:
        found: list[Device] = []
        for read in readers:
            with contextlib.suppress(Exception):  # a missing reading stays absent
                found += read()
        rows = [dataclasses.asdict(device) for device in found]
        print(json.dumps({"type": "devices", "time": time.time(), "devices": rows}), flush=True)
        if closed.poll(SECONDS * 1000):
            return
