"""`trainmedic checkpoint`, `pause` and `resume`"""

from argparse import Namespace

from ...text.formats import printable
from .. import saving
from ..client import Client
from ..views.terminal import note, print_json
from .jobs import await_next_attempt, report


def checkpoint(arguments: Namespace) -> None:
    saved = saving.checkpoint(Client(), arguments.job)
    if saved["note"]:
        note(printable(saved["note"]))
    if arguments.json:
        print_json(saved)
    else:
        print(printable(saved["path"] or ""))


def pause(arguments: Namespace) -> None:
    job, saved = saving.pause(client := Client(), arguments.job, arguments.force)
    if saved and saved["note"]:
        note(printable(saved["note"]))
    report(
        client, job, arguments.json, f", at step {saved['step']} in {saved['path']}" if saved and saved["path"] else ""
    )


def resume(arguments: Namespace) -> None:
    client = Client()
    before = client.brief(arguments.job)
    await_next_attempt(client, before, client.change(before["id"], "resume"), arguments.json)
