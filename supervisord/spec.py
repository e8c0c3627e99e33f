"""What a user asks for when they submit a job."""

import dataclasses
import math
import os
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from trainmedic.supervisord.errors import UserError, suggestion
from trainmedic.supervisord.recovery import rules
from trainmedic.supervisord.text import printable
from trainmedic.supervisord.tomlfile import Table

PLACEHOLDERS = ("checkpoint", "checkpoint_dir", "checkpoint_name", "step")
KNOB_ROLES = ("micro_batch", "accumulation", "lr")
OPTIONS: dict[str, type | tuple[type, ...]] = {
    "command": (str, list),
    "name": str,
    "owner": str,
    "cwd": str,
    "env": (dict, list),
    "resume_with": str,
    "resumes_itself": bool,
    "checkpoints": str,
    "keep_checkpoints": bool,
    "max_restarts": int,
    "hang_timeout": (float, str),
    "allow_batch_change": bool,
    "alert_only": bool,
    "standby": bool,
    "gpus": int,
    "policy": dict,
    "knobs": dict,
}


@dataclass(frozen=True)
class JobSpec:
    command: list[str]
    cwd: str
    name: str
    owner: str = ""
    resume_with: str | None = None
    resumes_itself: bool = False
    checkpoints: str | None = None
    keep_checkpoints: bool = True
    max_restarts: int = 5
    hang_timeout: float | None = None
    allow_batch_change: bool = False
    alert_only: bool = False
    standby: bool = False
    gpus: int = 0
    policy: dict[str, dict[str, Any]] = field(default_factory=dict)
    knobs: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class Shell:
    """What the job inherits from the shell that submitted it. It holds secrets, and stays in a 0600 file."""

    env: dict[str, str]
    umask: int
    limits: dict[str, list[int]]
    cpus: list[int]
    given: list[str] = field(default_factory=list)  # the variables that were set for this job


def parse_duration(value: str | float) -> float:
    text = str(value).strip().lower()
    parts = re.findall(r"(\d+\.?\d*|\.\d+)([smhd]?)", text)
    if not parts or "".join(number + unit for number, unit in parts) != text.replace(" ", ""):
        raise UserError(f"{value!r} is not a duration. Write seconds, or for example 90s, 10m or 2h.")
    return sum(float(number) * {"m": 60, "h": 3600, "d": 86400}.get(unit, 1) for number, unit in parts)


def check_resume_with(table: Table) -> None:
    text = table.values.get("resume_with", "")
    _split(table, "resume_with", text)
    for name in re.findall(r"(?<!\$)\{(\w+)\}", text):
        if name not in PLACEHOLDERS:
            table.fail("resume_with", f"unknown placeholder {{{name}}}. {suggestion(name, PLACEHOLDERS)}")


def _split(table: Table, key: str, text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        table.fail(key, f"{key} cannot be split into words: {str(error).lower()}.")


def command_of(table: Table) -> list[str]:
    command = table.values.get("command", [])
    if isinstance(command, str):
        needs_shell = re.search(r"[|&;<>$`*~]|^\s*\w+=", command)
        return ["bash", "-c", command] if needs_shell else _split(table, "command", command)
    if not all(type(word) in (str, int, float) for word in command):
        table.fail("command", "command must be one text, or a list of words.")
    return [str(word) for word in command]


def env_of(table: Table) -> dict[str, str]:
    given = table.values.get("env", {})
    pairs = given.items() if isinstance(given, dict) else (str(item).split("=", 1) for item in given)
    env = {}
    for pair in pairs:
        if len(pair) != 2 or not pair[0] or isinstance(pair[1], dict | list):
            table.fail("env", "each env entry must be KEY=VALUE.")
        env[pair[0]] = str(pair[1]).lower() if isinstance(pair[1], bool) else str(pair[1])
    return env


def from_table(table: Table) -> JobSpec:
    """`cwd` must be absolute by now."""
    table.check(OPTIONS)
    values = {key: value for key, value in table.values.items() if key != "env"}
    values["command"] = command = command_of(table)
    if not command or not command[0] or any("\0" in word for word in command):
        table.fail("command", "there is no command to run. Put it after --, or under `command` in the job file.")
    values["name"] = name = printable(values.get("name", "")).strip() or _default_name(command)
    if name.isdecimal() or len(name) > 200:
        table.fail("name", "a job's name takes up to 200 characters, and cannot be digits alone, which are ids.")
    if values.get("max_restarts", 0) < 0:
        table.fail("max_restarts", "max_restarts must be 0 or more.")
    if "hang_timeout" in values:
        try:
            values["hang_timeout"] = seconds = parse_duration(values["hang_timeout"])
        except UserError as error:
            table.fail("hang_timeout", str(error))
        if not 0 < seconds < math.inf:
            table.fail("hang_timeout", "hang_timeout must be more than 0.")
    check_resume_with(table)
    if "checkpoints" in values:
        pattern = os.path.join(values["cwd"], os.path.expanduser(values["checkpoints"]))
        values["checkpoints"] = os.path.realpath(pattern)
    table.table("knobs").check(dict.fromkeys(KNOB_ROLES, str))
    rules.check(table.table("policy"))
    return JobSpec(**values)


def _default_name(command: list[str]) -> str:
    words = [part for word in command for part in word.split()] or command
    script = next((word for word in words if word.endswith((".py", ".sh"))), command[0])
    name = printable(os.path.splitext(os.path.basename(script))[0])[:100]
    return name if name and not name.isdecimal() else f"job{name}"
