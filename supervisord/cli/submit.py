"""`trainmedic submit` and `run`"""

import dataclasses
import os
import resource
import shutil
import signal
import uuid
from argparse import Namespace
from pathlib import Path
from typing import Any

from trainmedic.supervisord import config, lifecycle, spec, tomlfile
from trainmedic.supervisord.cli import follow
from trainmedic.supervisord.cli.client import Client
from trainmedic.supervisord.cli.output import note, print_json
from trainmedic.supervisord.errors import UserError
from trainmedic.supervisord.runner.layout import MARKER
from trainmedic.supervisord.text import locale_language
from trainmedic.supervisord.tomlfile import Table

_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")


def _options(arguments: Namespace) -> tuple[spec.JobSpec, dict[str, str]]:
    """The job file's options with the flags on top, and the variables to set."""
    try:
        here = os.getcwd()
    except FileNotFoundError:
        raise UserError("The current directory has been deleted. Change to one that exists.") from None
    values: dict[str, Any] = {"cwd": here}
    env = {}
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if arguments.file:
        path = Path(arguments.file).expanduser()
        file = tomlfile.load(path)
        file.check(spec.OPTIONS)
        # A directory in the file is relative to the file.
        cwd = (
            os.path.join(path.absolute().parent, os.path.expanduser(file.values["cwd"]))
            if "cwd" in file.values
            else here
        )
        file.values = values = {**file.values, "cwd": cwd, **({"command": words} if words else {})}
        spec.from_table(file)  # here, so that an error names its line
        env = spec.env_of(file)
    flags = {key: value for key in spec.OPTIONS if (value := getattr(arguments, key, None)) not in (None, [])}
    merged = Table({**values, **flags, **({"command": words} if words else {})}, "", [])
    if not words and not arguments.file:
        merged.values["command"] = []
    merged.values.setdefault("owner", os.environ.get("USER") or os.environ.get("LOGNAME") or "")
    merged.values["cwd"] = os.path.abspath(os.path.expanduser(merged.values["cwd"]))
    return spec.from_table(merged), env | spec.env_of(merged)


def _check(job: spec.JobSpec, env: dict[str, str]) -> None:
    if not os.path.isdir(job.cwd):
        raise UserError(f"The directory {job.cwd} does not exist. Create it, or correct --cwd.")
    program = job.command[0]
    path = ":".join(os.path.join(job.cwd, entry) for entry in env.get("PATH", os.defpath).split(":"))
    in_cwd = os.path.join(job.cwd, program)
    if shutil.which(in_cwd if "/" in program else program, path=path):
        return
    if os.path.isfile(in_cwd):
        how = "python" if program.endswith(".py") else "bash"
        raise UserError(f"{program!r} is not an executable on PATH. Put its interpreter first: {how} {program}")
    if "=" in program:
        raise UserError(f"Command not found: {program.partition('=')[0]}=... Set variables with --env KEY=VALUE.")
    if " " in program:
        raise UserError(f"Command not found: {program!r}. Leave out the quotes, or use: bash -c '...'")
    raise UserError(f"Command not found: {program!r}. Activate the environment that has it, or give its full path.")


def _submit(client: Client, arguments: Namespace) -> dict[str, Any]:
    job, variables = _options(arguments)
    env = {**os.environ, "PWD": job.cwd, **variables}
    if env.pop(MARKER, None):  # submitted from inside another job, whose probe is not this one's
        env["PYTHONPATH"] = env.get("PYTHONPATH", "").partition("/runtime/site")[2].lstrip(":")
    _check(job, env)
    config.load(client.home.config)
    umask = os.umask(0o077)
    os.umask(umask)
    limits = {f"RLIMIT_{name}": list(resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))) for name in _LIMITS}
    shell = spec.Shell(env, umask, limits, sorted(os.sched_getaffinity(0)), list(variables))
    options = {key: value for key, value in job.to_json().items() if value is not None}
    body = {"key": uuid.uuid4().hex, "job": options, "shell": dataclasses.asdict(shell)}
    submitted = dict(client.call("POST", f"/jobs?language={locale_language()}", body))
    for warning in submitted.get("warnings", ()):
        note(f"warning: {warning}")
    return submitted


def submit(arguments: Namespace) -> None:
    client = Client()
    job = _submit(client, arguments)
    if arguments.json:
        print_json(job)
    else:
        print(job["id"], flush=True)
    client.warn_of_problems()


def run(arguments: Namespace) -> int:
    client = Client()
    job = _submit(client, arguments)
    number = job["id"]
    for ending in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, signal.default_int_handler)
    try:
        note(f"job {number} ({job['name']}) has started. Ctrl-C only detaches.")
        client.warn_of_problems()
        job = follow.follow(client, number, first=1, to_stderr=arguments.json)
    except (KeyboardInterrupt, OSError):
        note(
            f"detached; job {number} goes on.\n"
            f"  Come back: trainmedic logs -f {number}\n  Cancel:    trainmedic cancel {number}"
        )
        os._exit(1)  # nothing more can be flushed to a terminal that has gone
    if arguments.json:
        print_json(client.job(number))
    return 0 if job["state"] == lifecycle.SUCCEEDED else 1
