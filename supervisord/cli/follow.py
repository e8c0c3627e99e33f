"""`trainmedic logs`, and following a job from attempt to attempt. Output is read straight from the spool."""

import re
import sys
import time
from argparse import Namespace
from typing import Any, BinaryIO

from trainmedic.supervisord import lifecycle
from trainmedic.supervisord.cli.client import BusyError, Client
from trainmedic.supervisord.cli.output import diagnosis_lines, note
from trainmedic.supervisord.errors import UserError
from trainmedic.supervisord.runner import layout
from trainmedic.supervisord.spool import Tail, gap_notice
from trainmedic.supervisord.text import locale_language, printable

_POLL_SECONDS, _ASK_SECONDS = 0.05, 0.3
_RANK = re.compile(rb"\[(?:rank|default)(\d+)\]|\brank[ :=_]{0,2}(\d+)\b", re.IGNORECASE)


class _Printer:
    def __init__(self, client: Client, job_id: str, attempt: int, rank: int | None, stream: BinaryIO) -> None:
        self._tail = Tail(client.home.attempt(int(job_id), attempt), layout.OUTPUT)
        self._rank, self._stream, self._partial = rank, stream, b""

    def print_new(self, is_last: bool) -> None:
        while data := self._tail.read():
            self._stream.write((gap_notice(self._tail.skipped) if self._tail.skipped else b"") + self._select(data))
        if is_last and self._partial:
            self._stream.write(self._select(b"\n"))
        self._stream.flush()

    def _select(self, data: bytes) -> bytes:
        if self._rank is None:
            return data
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[: 1 << 20]
        return b"".join(line + b"\n" for line in lines if _rank_of(line) == self._rank)


def _rank_of(line: bytes) -> int:
    found = _RANK.search(line, 0, 200)
    return int(found[1] or found[2]) if found else 0


def follow(
    client: Client, job_id: str, first: int, rank: int | None = None, to_stderr: bool = False, last: int | None = None
) -> dict[str, Any]:
    """Print from attempt `first` on, and return the job once it, or attempt `last`, has ended."""
    stream = (sys.stderr if to_stderr else sys.stdout).buffer
    number, job, asked = first, client.job(job_id, brief=True), time.monotonic()
    printer = _Printer(client, job_id, number, rank, stream)
    while True:
        attempt = job["attempts"][number - 1] if number <= len(job["attempts"]) else None
        has_ended = bool(attempt and attempt["decision"])
        printer.print_new(has_ended)
        if attempt and has_ended:
            _tell(attempt)
            if number == last:
                return job
            number += 1
            printer = _Printer(client, job_id, number, rank, stream)
        elif job["state"] in lifecycle.ENDED:
            note(f"job {job_id} {job['state']}.")
            return job
        elif time.monotonic() < asked + _ASK_SECONDS:
            time.sleep(_POLL_SECONDS)
        else:
            job, asked = patiently(client, job), time.monotonic()


def patiently(client: Client, job: dict[str, Any]) -> dict[str, Any]:
    """The job as it is now, or as it was while the agent's disk or database is in trouble."""
    try:
        return client.job(job["id"], brief=True)
    except BusyError:
        return job


def _tell(attempt: dict[str, Any]) -> None:
    diagnosis, decision = attempt["diagnosis"], attempt["decision"]
    if diagnosis and diagnosis["category"] == "success":
        return
    lines = diagnosis_lines(diagnosis, locale_language(), decision["action"] == "stop") if diagnosis else []
    note("\n  ".join([f"attempt {attempt['number']} has ended.", *lines, printable(decision["reason"])]))


def logs(arguments: Namespace) -> None:
    client = Client()
    job = client.job(arguments.job, brief=True)
    count, asked = len(job["attempts"]), arguments.attempt
    if asked is not None and not 1 <= asked <= count:
        raise UserError(f"Job {job['id']} has no attempt {asked}: it has had {count}.")
    if arguments.follow:
        follow(client, job["id"], asked or max(count, 1), arguments.rank, last=asked)
    else:
        _Printer(client, job["id"], asked or count, arguments.rank, sys.stdout.buffer).print_new(is_last=True)
