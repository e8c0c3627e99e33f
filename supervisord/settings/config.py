"""config.toml"""

import contextlib
import datetime
import os
import re
import shlex
import urllib.parse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...alerts.channel import KINDS, Channel
from ...alerts.message import EVENTS, SEVERITIES
from ..diagnosis import catalog
from ..recovery import rules
from ..text.formats import LANGUAGES
from . import toml_file
from .toml_file import Table

_TEXTS = (str, list)
_NOT_A_URL = "url must be a whole address that starts with https:// or http://."


@dataclass(frozen=True)
class SshSettings:
    command: tuple[str, ...] = ("ssh",)
    python: str = "python3"
    folder: str = "~/.local/state/trainmedic-runs"


@dataclass(frozen=True)
class Config:
    listen: tuple[str, int] | None = ("127.0.0.1", 9477)
    keep_finished_seconds: float = 300
    grafana_url: str | None = None
    language: str | None = None
    channels: tuple[Channel, ...] = ()
    signatures: tuple[catalog.Signature, ...] = ()
    policy: dict[str, dict[str, Any]] = field(default_factory=dict)
    alert_only: bool = False
    heartbeat_url: str | None = None
    heartbeat_seconds: float = 60
    digest_at: datetime.time | None = None
    ssh: SshSettings = SshSettings()
    database_url: str | None = None
    keep_logs_days: float = 30
    keep_jobs_days: float = 365


def load(path: Path) -> Config:
    if not path.exists():
        return Config()
    top = toml_file.load(path)
    tables = (list, dict)
    top.check(
        {
            "language": str,
            "daily_digest_at": str,
            "heartbeat": dict,
            "alert_only": bool,
            "metrics": dict,
            "alerts": tables,
            "signatures": tables,
            "policy": dict,
            "ssh": dict,
            "database": dict,
            "retention": dict,
        }
    )
    language = top.choice("language", LANGUAGES) if "language" in top.values else None
    metrics = top.table("metrics")
    metrics.check({"listen": str, "keep_finished_seconds": float, "grafana_url": str})
    rules.check(top.table("policy"))
    channels: list[Channel] = []
    for table in top.tables("alerts"):
        channels.append(_channel(table, language or "en", {channel.name for channel in channels}))
    heartbeat = top.table("heartbeat")
    heartbeat.check({"url": str, "url_env": str, "url_file": str, "seconds": float})
    heartbeat_url = _secret(heartbeat, "url")
    if heartbeat_url and not is_url(heartbeat_url):
        heartbeat.fail("url", _NOT_A_URL)
    database, retention = top.table("database"), top.table("retention")
    database.check({"url": str, "url_env": str, "url_file": str})
    database_url = _secret(database, "url")
    if database_url is not None and not re.match(r"(postgres(ql)?(\+\w+)?|sqlite)://", database_url):
        database.fail("url", "the database's url must look like postgresql://user:password@host/name.")
    retention.check({"logs_days": float, "jobs_days": float})
    for key in (key for key, days in retention.values.items() if not days >= 0):
        retention.fail(key, f"{key} must be a number of days, or 0 to keep them for ever.")
    if (channels or heartbeat_url or database_url) and path.stat().st_mode & 0o077:
        with contextlib.suppress(OSError):  # a webhook's URL is its secret
            path.chmod(0o600)
    return Config(
        _address(metrics),
        metrics.values.get("keep_finished_seconds", Config.keep_finished_seconds),
        metrics.values.get("grafana_url"),
        language,
        tuple(channels),
        tuple(map(_signature, top.tables("signatures"))),
        top.values.get("policy", {}),
        top.values.get("alert_only", False),
        heartbeat_url,
        heartbeat.values.get("seconds", Config.heartbeat_seconds),
        _time_of_day(top, "daily_digest_at"),
        _ssh(top.table("ssh")),
        database_url,
        retention.values.get("logs_days", Config.keep_logs_days),
        retention.values.get("jobs_days", Config.keep_jobs_days),
    )


def _ssh(table: Table) -> SshSettings:
    table.check({"command": _TEXTS, "python": str, "folder": str})
    given = table.values.get("command", "ssh")
    try:
        words = shlex.split(given) if isinstance(given, str) else table.words("command")
    except ValueError as error:
        table.fail("command", f"command cannot be split into words: {str(error).lower()}.")
    return SshSettings(**{**table.values, "command": tuple(map(os.path.expanduser, words or ["ssh"]))})


def _time_of_day(table: Table, key: str) -> datetime.time | None:
    try:
        return datetime.datetime.strptime(table.values[key], "%H:%M").time() if key in table.values else None
    except ValueError:
        table.fail(key, f'{key} must be a local time such as "09:00".')


def _address(metrics: Table) -> tuple[str, int] | None:
    text = metrics.values.get("listen", "127.0.0.1:9477").strip()
    if text in ("", "off"):
        return None
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]*)):(\d{1,5})", text)
    if not found or int(found[3]) > 65535:
        metrics.fail("listen", f'listen must be HOST:PORT, such as "127.0.0.1:9477", or "off"; not {text!r}.')
    return found[1] or found[2] or "0.0.0.0", int(found[3])


def _secret(table: Table, key: str) -> str | None:
    """A value given in place, or through `KEY_env` or `KEY_file`."""
    if variable := table.values.get(f"{key}_env"):
        return os.environ.get(variable, "").strip()
    if file := table.values.get(f"{key}_file"):
        try:
            return Path(file).expanduser().read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            table.fail(f"{key}_file", f"cannot read {file}: {error.strerror}.")
    return str(table.values[key]).strip() if key in table.values else None


def is_url(text: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in text
    except ValueError:
        return False


def _channel(table: Table, language: str, taken: set[str]) -> Channel:
    secrets = {f"{key}{way}": str for key in ("url", "secret", "token") for way in ("", "_env", "_file")}
    routing: dict[str, Any] = {"events": _TEXTS, "jobs": _TEXTS, "min_severity": str, "owners": dict, "channel": str}
    table.check({"type": str, "name": str, "language": str, "ca_file": str, **secrets, **routing})
    kind, url = table.choice("type", KINDS), _secret(table, "url")
    if token := _secret(table, "token"):
        url = url or "https://slack.com/api"
        if kind != "slack" or "channel" not in table.values:
            table.fail("type", 'a token is for type = "slack", and needs channel = "#name".')
    owners = table.table("owners")
    for owner, user in owners.values.items():
        if not isinstance(user, str) or not re.fullmatch(r"[\w.-]{1,64}", user):
            owners.fail(owner, f'{owner} must be a user id of that service, such as "U024BE7LH".')
    if url is None:
        table.fail("type", 'this channel has no address. Add url = "https://...", or url_env or url_file.')
    # A variable may be set for the agent and not in this shell, so its absence is reported on delivery.
    if (url or "url_env" not in table.values) and not is_url(url):
        table.fail("url", _NOT_A_URL)
    name = table.values.get("name") or next(
        n for i in range(1, 9999) if (n := f"{kind}-{i}".removesuffix("-1")) not in taken
    )
    if name in taken:
        table.fail("name", f"two channels are named {name!r}. Rename one.")
    for event in table.words("events"):
        if event not in EVENTS:
            table.fail("events", f"unknown event {event!r}. Choose from: {', '.join(EVENTS)}.")
    return Channel(
        name,
        kind,
        url,
        table.choice("language", LANGUAGES, language),
        _secret(table, "secret"),
        os.path.expanduser(table.values.get("ca_file", "")) or None,
        tuple(table.words("events")),
        tuple(table.words("jobs")),
        table.choice("min_severity", SEVERITIES, SEVERITIES[0]),
        owners.values,
        token,
        table.values.get("channel"),
    )


def _signature(table: Table) -> catalog.Signature:
    lists = ("phrases", "unless", "within", "examples", "counterexamples")
    names = dict.fromkeys(("name", "category", "role", "where", "confidence"), str)
    table.check({**names, **dict.fromkeys((*lists, "summary", "advice"), _TEXTS)})
    row: dict[str, Any] = {key: table.words(key) for key in lists}
    if not row["phrases"]:
        table.fail("phrases", 'a signature needs phrases = ["text to look for"].')
    for key in ("summary", "advice"):
        row[key] = table.words(key)[:2]
    row["name"] = table.values.get("name", row["phrases"][0])
    row["category"] = table.choice("category", set(catalog.categories()) - {"success"})
    row["role"] = table.choice("role", catalog.ROLES, catalog.CAUSE)
    row["where"] = table.choice("where", catalog.PLACES, "fatal")
    row["confidence"] = table.choice("confidence", catalog.CONFIDENCES, "high")
    signature = catalog.Signature.from_row(row)
    for key, wanted, verb in (("examples", True, "does not match"), ("counterexamples", False, "matches")):
        for line in row[key]:
            if signature.matches(line.lower()) != wanted:
                table.fail(key, f"signature {signature.name!r} {verb} {line!r}. Correct its phrases.")
    return signature
