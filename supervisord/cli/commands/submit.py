"""`trainmedic submit` and `run`"""

import base64
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ...model.errors import UserError
from ...model.lifecycle import JobState
from ...settings import config, job_options, toml_file
from ...settings.toml_file import Table
from ...text.formats import locale_language
from .. import stdin, submission
from ..client import Client
from ..views.terminal import note, print_json
from . import logs


def _options(arguments: Namespace) -> dict[str, Any]:
    """The job file's options with the flags on top."""
    try:
        values: dict[str, Any] = {"cwd": os.getcwd()}
    except FileNotFoundError:
        raise UserError("The current directory has been deleted. Change to one that exists.") from None
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    flags = {key: value for key in job_options.OPTIONS if (value := getattr(arguments, key, None)) not in (None, [])}
    flags = {key: value for key, value in {**flags, "command": words}.items() if value != []}
    if arguments.file:
        path = Path(arguments.file).expanduser()
        file = toml_file.load(path)
        file.check(job_options.OPTIONS)
        if "cwd" in file.values:  # it is relative to the file
            values["cwd"] = os.path.join(path.absolute().parent, os.path.expanduser(file.values["cwd"]))
        file.values = {**file.values, **{key: flags[key] for key in flags.keys() - {"env"}}, **values}
        values = {
            **file.values,
            "command": job_options.from_table(file).command,
        }  # here, so that an error names its line
        flags["env"] = job_options.env_of(file) | job_options.env_of(Table(flags, "", []))
    return values | flags


def _request(arguments: Namespace, terminal: list[int] | None = None) -> dict[str, Any]:
    body = submission.request(_options(arguments), terminal)
    given = stdin.take(body["job"]["command"])
    if given is None:
        note("warning: stdin is a pipe with nothing in it yet, so the job's is empty. To say so: < /dev/null")
    elif given:
        body["shell"]["stdin"] = base64.b64encode(given).decode()
    return body


def send(client: Client, body: dict[str, Any]) -> dict[str, Any]:
    config.load(client.home.config)
    submitted = dict(client.call("POST", f"/jobs?language={locale_language()}", body))
    for warning in submitted["warnings"]:
        note(f"warning: {warning}")
    if submitted["waiting_for"] and not submitted["attempts"]:
        note(f"job {submitted['id']} waits: {submitted['waiting_for']}.")
    return submitted


def submit(arguments: Namespace) -> None:
    client = Client()
    job = send(client, _request(arguments))
    if arguments.json:
        print_json(job)
    else:
        print(job["id"], flush=True)
    client.warn_of_problems()


def run(arguments: Namespace) -> int:
    screen = sys.stderr if arguments.json else sys.stdout
    size = os.get_terminal_size(screen.fileno()) if screen.isatty() else None
    body = _request(arguments, size and [size.lines or 24, size.columns or 80])
    if arguments.foreground:
        from . import foreground

        return foreground.run(body, arguments.json)
    client = Client()
    job = send(client, body)
    number = job["id"]
    for ending in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, signal.default_int_handler)
    try:
        note(
            f"job {number} ({job['name']}) {'is queued' if job['waiting_for'] else 'has started'}. Ctrl-C only "
            "detaches."
        )
        client.warn_of_problems()
        job = logs.follow(client, number, first=1, to_stderr=arguments.json)
    except (KeyboardInterrupt, OSError):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the terminal often closes right after Ctrl-C
        logs.restore_terminal()
        note(
            f"detached; job {number} goes on.\n"
            f"  Come back: trainmedic logs -f {number}\n  Cancel:    trainmedic cancel {number}"
        )
        os._exit(1)  # nothing more can be flushed to a terminal that has gone
    if arguments.json:
        print_json(client.job(number))
    return 0 if job["state"] == JobState.SUCCEEDED else 1
