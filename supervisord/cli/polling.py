"""Asking the agent about a job again and again."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..model import lifecycle
from .client import BusyError, Client

if TYPE_CHECKING:
    from ..api import schemas


def refreshed(client: Client, job: schemas.Brief) -> schemas.Brief:
    """The job as it is now, or as it was while the agent's disk or database is in trouble."""
    try:
        return client.brief(job["id"])
    except BusyError:
        return job


def until_ended(
    client: Client,
    job: schemas.Brief,
    deadline: float = math.inf,
    or_else: Callable[[schemas.Brief], object] | None = None,
) -> schemas.Brief:
    while job["state"] not in lifecycle.ENDED and not (or_else and or_else(job)) and time.monotonic() < deadline:
        time.sleep(min(0.2, max(deadline - time.monotonic(), 0)))
        job = refreshed(client, job)
    return job


def has_gone_on(attempt: int) -> Callable[[schemas.Brief], bool]:
    """Whether that attempt is over, and another request has had the job go on since."""
    return lambda job: (
        job["state"] not in lifecycle.AT_REST
        and all(each["decision"] for each in job["attempts"][attempt - 1 : attempt])
    )
