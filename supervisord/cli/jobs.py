"""`trainmedic list`, `show`, `wait`, `cancel` and `restart`"""

import math
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from trainmedic.supervisord import lifecycle
from trainmedic.supervisord.cli import story
from trainmedic.supervisord.cli.client import Client, job_path
from trainmedic.supervisord.cli.follow import patiently
from trainmedic.supervisord.cli.output import print_json
from trainmedic.supervisord.errors import UserError
from trainmedic.supervisord.text import printable

_CANCEL_SECONDS = 120


def list_jobs(arguments: Namespace) -> None:
    client = Client()
    jobs = client.call("GET", "/jobs" if arguments.all else "/jobs?limit=100")
    if arguments.json:
        print_json(jobs)
    else:
        print(*story.listing(jobs), sep="\n")
    client.warn_of_problems()


def show(arguments: Namespace) -> None:
    job = Client().job(arguments.job)
    if arguments.json:
        print_json(job)
    else:
        print(*story.of_job(job), sep="\n")


def _until(
    client: Client, job: dict[str, Any], done: Callable[[dict[str, Any]], bool], deadline: float
) -> dict[str, Any]:
    while not done(job) and time.monotonic() < deadline:
        time.sleep(min(0.2, max(deadline - time.monotonic(), 0)))
        job = patiently(client, job)
    return job


def _has_ended(job: dict[str, Any]) -> bool:
    return job["state"] in lifecycle.ENDED


def _report(client: Client, job: dict[str, Any], as_json: bool, more: str = "") -> None:
    if as_json:
        print_json(client.job(job["id"]))
    else:
        print(printable(f"job {job['id']} ({job['name']}): {job['state']}{more}"))


def wait(arguments: Namespace) -> int:
    from trainmedic.supervisord.spec import parse_duration

    deadline = time.monotonic() + (math.inf if arguments.timeout is None else parse_duration(arguments.timeout))
    client = Client()
    job = _until(client, client.job(arguments.job, brief=True), _has_ended, deadline)
    diagnosis = job["attempts"][-1]["diagnosis"] if job["state"] == lifecycle.FAILED else None
    _report(client, job, arguments.json, f" ({diagnosis['category']}). {diagnosis['summary']}" if diagnosis else "")
    return 0 if job["state"] == lifecycle.SUCCEEDED else 1 if _has_ended(job) else 124


def cancel(arguments: Namespace) -> None:
    client = Client()
    job = client.call("POST", f"{job_path(arguments.job)}/cancel")
    job = _until(client, job, _has_ended, time.monotonic() + _CANCEL_SECONDS)
    if not _has_ended(job):
        raise UserError(
            f"Job {job['id']} has processes that even SIGKILL has not ended yet, as on a hung disk or device. "
            "It will count as cancelled once they are gone."
        )
    _report(client, job, arguments.json, "" if job["state"] == lifecycle.CANCELLED else " (it had already ended)")


def restart(arguments: Namespace) -> int:
    if arguments.lr_scale is not None and not 0 < arguments.lr_scale < math.inf:
        raise UserError("--lr-scale must be a number above 0, such as 0.5.")
    client = Client()
    before = client.job(arguments.job, brief=True)
    options = {key: value for key in ("resume_with", "resumes_itself") if (value := getattr(arguments, key))}
    body = {"lr_scale": arguments.lr_scale, "from_scratch": arguments.from_scratch, "options": options}
    job = client.call("POST", f"{job_path(before['id'])}/restart", body)
    count = len(before["attempts"])
    job = _until(client, job, lambda j: len(j["attempts"]) > count or _has_ended(j), time.monotonic() + _CANCEL_SECONDS)
    if len(job["attempts"]) <= count and _has_ended(job):
        raise UserError(job["attempts"][-1]["decision"]["reason"])
    start = job["attempts"][-1]["resumed_from"] if job["attempts"] else None
    _report(client, job, arguments.json, f", from {start}" if start else "")
    return 0
