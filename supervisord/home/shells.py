"""The environment and limits of the shell that submitted a job. They hold secrets, so they are not in the database."""

from ...exporters.protocol import wire
from ..model.job import Shell
from ..text.masking import Secrets
from .paths import Home, write_private

_FILE = "shell.json"  # in the job's folder


def load(home: Home, job_id: int) -> Shell:
    return wire.decode(Shell, (home.job(job_id) / _FILE).read_bytes())


def store(home: Home, job_id: int, shell: Shell) -> None:
    write_private(home.job(job_id) / _FILE, wire.encode(shell))


def secrets(home: Home, job_id: int) -> Secrets:
    try:
        return Secrets(load(home, job_id).env)
    except FileNotFoundError:  # the job is being cleaned away
        return Secrets({})
