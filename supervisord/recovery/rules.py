"""The remedy table, and users' changes to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..settings.toml_file import Table

RESTART, STOP = "restart", "stop"
STOPS = (
    "terminated",
    "user_error",
    "environment",
    "launch_config",
    "data_error",
    "collective_mismatch",
)
RESTARTS = (
    *("divergence", "gpu_oom", "host_oom", "shm_exhausted", "fd_limit", "port_in_use", "gpu_count_mismatch"),
    *("gpu_hardware", "checkpoint_corrupt", "storage", "sighup", "preempted", "killed", "hang", "collective_timeout"),
    *("comm_error", "rendezvous", "cuda_error", "native_crash", "unknown"),
)


@dataclass(frozen=True)
class Rule:
    action: str = RESTART
    adjust: bool = True  # false: restart with the settings as they are
    factor: float = 0.5  # for the learning rate
    min_lr_scale: float = 1 / 64
    min_micro_batch: int = 1
    backoff: float = 2.0  # seconds before the second restart in a row; it doubles from there
    max_backoff: float = 300.0


def for_cause(category: str, *layers: Mapping[str, Mapping[str, Any]]) -> Rule:
    """Later layers win, and within one the cause's own table wins over `default`."""
    values: dict[str, Any] = {"action": STOP if category in STOPS else RESTART}
    for layer in layers:
        values.update({**layer.get("default", {}), **layer.get(category, {})})
    return Rule(**values)


def check(policy: Table) -> None:
    policy.check(dict.fromkeys(("default", *STOPS, *RESTARTS), dict))
    for cause in policy.values:
        table = policy.table(cause)
        table.check({name: type(value) for name, value in vars(Rule()).items()})
        if "action" in table.values:
            table.values["action"] = table.choice("action", (RESTART, STOP))
        for key, value in table.values.items():
            if key in ("factor", "min_lr_scale") and not 0 < value < 1:
                table.fail(key, f"{key} must be between 0 and 1.")
            if key in ("backoff", "max_backoff", "min_micro_batch") and not 0 <= value <= 1e6:
                table.fail(key, f"{key} must be between 0 and 1,000,000.")
