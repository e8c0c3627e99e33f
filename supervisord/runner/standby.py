"""Holding warm interpreters for an attempt that has not been decided on yet."""

from __future__ import annotations

import os
import time

from ...exporters.protocol import journal, layout, orders
from ...exporters.protocol.orders import Launch
from .pipes import Pipes
from .process_tree import ProcessTree

_POLL_SECONDS = 0.01
_ABANDONED_SECONDS = 900.0  # after the attempt before ours has ended, with no agent to decide


def _read(folder: str, name: str) -> Launch | None:
    try:
        return orders.read(Launch, folder, name)
    except FileNotFoundError:
        return None


def wait_for_launch(folder: str, pipes: Pipes) -> tuple[ProcessTree | None, bool]:
    """The attempt's processes and whether it is warm, or None if the attempt is called off."""
    launch, standby = _read(folder, layout.LAUNCH), _read(folder, layout.STANDBY)
    if launch or not standby:
        return (ProcessTree(launch, folder) if launch else None), False
    warm = ProcessTree(standby, folder)
    warm.start(pipes, waiting=True)
    next_look = 0.0
    while not launch and os.path.exists(os.path.join(folder, layout.STANDBY)):
        time.sleep(_POLL_SECONDS)
        if time.monotonic() > next_look:
            next_look = time.monotonic() + 5
            ending = journal.read(standby.previous).exit
            if ending and time.time() > ending.time + _ABANDONED_SECONDS:
                break
        launch = _read(folder, layout.LAUNCH)
    warm.reap()
    if launch and not warm.root_ended and (launch.cwd, launch.limits) == (standby.cwd, standby.limits):
        warm.launch = launch
        return warm, True
    warm.kill()
    pipes.discard_output()
    return (ProcessTree(launch, folder) if launch else None), False
