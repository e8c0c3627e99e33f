"""On each node of a cluster job: print its devices' readings every few seconds, until nobody reads them."""

from __future__ import annotations

import contextlib
import select
import sys
import time

from ..protocol import title, wire
from ..protocol.devices import Device
from ..protocol.records import DeviceReadings
from . import ascend, nvml

SECONDS = 5


def main() -> None:
    title.rename("devices")
    readers, closed = (nvml.Reader(), ascend.read), select.poll()
    closed.register(1, 0)
    while True:
        found: list[Device] = []
        for read in readers:
            with contextlib.suppress(Exception):  # a missing reading stays absent
                found += read()
        sys.stdout.buffer.write(wire.to_line(DeviceReadings(found).stamp(None, 0, time.time())))
        sys.stdout.buffer.flush()
        if closed.poll(SECONDS * 1000):
            return
