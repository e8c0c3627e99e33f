"""A job's states, and every way from one to another."""

from .errors import UserError

QUEUED, RUNNING, RESTARTING = "queued", "running", "restarting"
SUCCEEDED, FAILED, CANCELLED = "succeeded", "failed", "cancelled"
ENDED = (SUCCEEDED, FAILED, CANCELLED)
STATES = (QUEUED, RUNNING, RESTARTING, *ENDED)

# While a job runs, `cancel` and `restart` only store the wish. Its state changes once its processes are gone.
_NEXT = {
    (QUEUED, "start"): RUNNING,
    (QUEUED, "cancel"): CANCELLED,
    (RUNNING, "succeed"): SUCCEEDED,
    (RUNNING, "fail"): FAILED,
    (RUNNING, "cancel"): CANCELLED,
    (RUNNING, "restart"): RESTARTING,
    (RESTARTING, "start"): RUNNING,
    (RESTARTING, "cancel"): CANCELLED,
    (RESTARTING, "restart"): RESTARTING,
    (SUCCEEDED, "restart"): RESTARTING,
    (FAILED, "restart"): RESTARTING,
    (CANCELLED, "restart"): RESTARTING,
}


def after(state: str, event: str) -> str:
    if (state, event) not in _NEXT:
        raise UserError(f"Cannot {event} a job whose state is {state}.")
    return _NEXT[state, event]
