"""The environment and limits of the shell that submitted a job. They hold secrets, so they are not in the database."""

import json

from ...exporters.protocol import wire
from ..model.job import Shell
from ..text.masking import Secrets
from .paths import Home, write_private

_FILE, _SCRIPTS = "shell.json", "scripts.json"  # in the job's folder


def load(home: Home, job_id: int) -> Shell:
    return wire.decode(Shell, (home.job(job_id) / _FILE).read_bytes())


def store(home: Home, job_id: int, shell: Shell) -> None:
    write_private(home.job(job_id) / _FILE, wire.encode(shell))


def secrets(home: Home, job_id: int) -> Secrets:
    try:
        return Secrets(load(home, job_id).env)
    except FileNotFoundError:  # the job is being cleaned away
        return Secrets({})


def scripts(home: Home, job_id: int) -> dict[str, str]:
    """The texts of those that its command names, as they were pinned."""
    path = home.job(job_id) / _SCRIPTS
    return json.loads(path.read_bytes()) if path.exists() else {}


def store_scripts(home: Home, job_id: int, texts: dict[str, str]) -> None:
    write_private(home.job(job_id) / _SCRIPTS, json.dumps(texts).encode())
