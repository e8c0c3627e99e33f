"""A callback that fails at the end of a step keeps those after it from running, such as one for a moving average."""

from __future__ import annotations

import re
import sys
import traceback
from typing import Any, Sequence

from ..saving.boundaries import boundaries

_FRAMEWORKS = ("transformers", "lightning", "pytorch_lightning", "mmengine")
_AVERAGES = re.compile(r"EMA|Averag")


def after_failure(callbacks: Sequence[Any], hook: str) -> None:
    """While the error is on its way. No restart may go on from a step that such a callback has missed."""
    running = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(sys.exc_info()[2])]
    failed = next((index for index, each in enumerate(callbacks) if any(each is other for other in running)), -1)
    if any(_may_keep_state(each, hook) for each in callbacks[failed + 1 :]):
        boundaries.drop_mark()


def _may_keep_state(callback: Any, hook: str) -> bool:
    home = getattr(getattr(callback, hook, None), "__module__", None) or _FRAMEWORKS[0]
    return home.partition(".")[0] not in _FRAMEWORKS or bool(_AVERAGES.search(type(callback).__name__))
