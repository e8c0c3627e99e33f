"""`trainmedic alerts`"""

from __future__ import annotations

import json
import sys
import time
import tomllib
import urllib.parse
from argparse import Namespace
from typing import TYPE_CHECKING

from ....alerts.channel import KINDS
from ...home.paths import write_private
from ...model.errors import UserError, suggestion
from ...settings import config, config_loader, toml_file
from ...settings.schedule import parse_duration
from ..client import Client
from ..views.terminal import note, print_json, table

if TYPE_CHECKING:
    from ...api import schemas

_SERVICES = {
    "hooks.slack.com/": "slack",
    "/cgi-bin/webhook/send": "wecom",
    "/robot/send": "dingtalk",
    "/open-apis/bot/": "feishu",
    ":9093": "alertmanager",
    "/api/v2/alerts": "alertmanager",
}


def test(arguments: Namespace) -> int:
    client = Client()
    if not config_loader.load(client.home.config).channels:
        raise UserError(
            f"No alert channel is set up. Run `trainmedic alerts add URL`, or add [[alerts]] to {client.home.config}."
        )
    return _test(client, arguments, "")


def _test(client: Client, arguments: Namespace, query: str) -> int:
    results: list[schemas.AlertTest] = client.call("POST", f"/alerts/test{query}")
    if arguments.json:
        print_json(results)
    else:
        print(*table([(r["channel"], "sent" if r["ok"] else f"failed: {r['error']}") for r in results]), sep="\n")
    return 0 if all(result["ok"] for result in results) else 1


def add(arguments: Namespace) -> int:
    client = Client()
    path, url = client.home.config.resolve(), (sys.stdin.readline() if arguments.url == "-" else arguments.url).strip()
    if not config.is_url(url):
        raise UserError("That is not a webhook's address. Give all of it, from https://, in quotes.")
    kind = arguments.type or next((kind for mark, kind in _SERVICES.items() if mark in url), "webhook")
    if kind not in KINDS:
        raise UserError(f"There is no type {kind!r}. {suggestion(kind, KINDS)}")
    if not any(channel.url == url for channel in config_loader.load(path).channels):
        settings = {"type": kind, "url": url, "secret": arguments.secret, "language": arguments.lang}
        added = "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items() if value
        )
        text = (toml_file.decode(path.read_bytes()) if path.exists() else "") + f"\n[[alerts]]\n{added}"
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            raise UserError(f"{path} does not list its channels as [[alerts]] tables. Add this one by hand.") from None
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, text.encode(errors="surrogateescape"))
        note(f"added a {kind} channel to {path}.")
    name = next(channel.name for channel in config_loader.load(path).channels if channel.url == url)
    return _test(client, arguments, f"?{urllib.parse.urlencode({'channel': name})}")


def mute(arguments: Namespace) -> None:
    job = Client().change(arguments.job, "mute", {"seconds": parse_duration(arguments.time)})
    if arguments.json:
        print_json(job)
    else:
        print(f"Job {job['id']} is {'muted for ' + arguments.time if job['muted_until'] else 'not muted'}.")


def list_alerts(arguments: Namespace) -> None:
    alerts: list[schemas.Alert] = Client().call("GET", "/alerts")
    if arguments.json:
        print_json(alerts)
        return
    rows = [
        (
            time.strftime("%m-%d %H:%M:%S", time.localtime(alert["time"])),
            alert["channel"],
            f"{alert['state']} ({alert['error']})" if alert["error"] else alert["state"],
            alert["title"][:100],
        )
        for alert in alerts
    ]
    print(*table([("TIME", "CHANNEL", "STATE", "ALERT"), *rows]) if rows else ["No alerts yet."], sep="\n")
