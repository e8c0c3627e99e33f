"""Holding warm interpreters for an attempt that has not been decided on yet."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from ...exporters.protocol import layout
from .pipes import Pipes
from .process_tree import Family

_POLL_SECONDS = 0.01
_ABANDONED_SECONDS = 900.0  # after the attempt before ours has ended, with no agent to decide


def _read(folder: str, name: str) -> dict[str, Any] | None:
    try:
        with open(os.path.join(folder, name)) as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return None


def wait_for_launch(folder: str, pipes: Pipes) -> tuple[Family | None, bool]:
    """The attempt's family and whether it is warm, or None if the attempt is called off."""
    launch, standby = _read(folder, layout.LAUNCH), _read(folder, layout.STANDBY)
    if launch or not standby:
        return (Family(launch) if launch else None), False
    warm = Family(standby)
    warm.start(pipes, waiting=True)
    next_look = 0.0
    while not launch and os.path.exists(os.path.join(folder, layout.STANDBY)):
        time.sleep(_POLL_SECONDS)
        if time.monotonic() > next_look:
            next_look = time.monotonic() + 5
            ending = layout.read_journal(standby["previous"]).get("exit")
            if ending and time.time() > ending["time"] + _ABANDONED_SECONDS:
                break
        launch = _read(folder, layout.LAUNCH)
    warm.reap()
    if launch and not warm.root_ended and all(launch[key] == standby[key] for key in ("cwd", "limits")):
        warm.launch = launch
        return warm, True
    warm.kill()
    pipes.discard_output()
    return (Family(launch) if launch else None), False
