"""Jobs as people read them."""

import datetime
import shlex
from typing import Any

from trainmedic.supervisord.cli.output import diagnosis_lines, table
from trainmedic.supervisord.text import duration, locale_language, printable

_SHOWN = 8


def _local(stamp: str) -> str:
    return datetime.datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def _lasted(start: str, end: str | None) -> str:
    until = datetime.datetime.fromisoformat(end) if end else datetime.datetime.now(datetime.UTC)
    return duration((until - datetime.datetime.fromisoformat(start)).total_seconds())


def _short(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value


def listing(jobs: list[dict[str, Any]]) -> list[str]:
    if not jobs:
        return ["No jobs yet. Start one: trainmedic run -- COMMAND"]
    rows = [
        (
            *(job[key] for key in ("id", "name", "state", "step", "restarts", "last_cause")),
            _local(job["submitted"]),
            _lasted(job["submitted"], job["ended"]),
        )
        for job in jobs
    ]
    return table([("ID", "NAME", "STATE", "STEP", "RESTARTS", "LAST CAUSE", "SUBMITTED", "TIME"), *rows])


def of_job(job: dict[str, Any]) -> list[str]:
    goodput = "" if job["goodput"] is None else f", goodput {job['goodput']:.0%}"
    lines = [f"Job {job['id']} ({job['name']}): {job['state']}, {_lasted(job['submitted'], job['ended'])}{goodput}"]
    lines.append(f"  in {job['cwd']}")
    for attempt in job["attempts"]:
        lines += ["", *_attempt(attempt, [f for f in job["findings"] if f["attempt"] == attempt["number"]])]
    if any(attempt["decision"] and attempt["decision"]["changes"] for attempt in job["attempts"]):
        lines += ["", "These settings from the start, without trainmedic:", f"  $ {job['without_trainmedic']}"]
    if job["next_attempt_at"]:
        lines += ["", f"The next attempt is due at {_local(job['next_attempt_at'])}."]
    if job["ranks"]:
        keys = ("rank", "host", "pid", "step", "loss", "grad_norm", "learning_rate")
        rows = [[_short(rank[key]) for key in keys] for rank in job["ranks"][:_SHOWN]]
        lines += ["", *table([[key.upper().replace("_", " ") for key in keys], *rows])]
    if job["checkpoints"]:
        rows = [[c["attempt"], c["step"], c["health"], _whereabouts(c)] for c in job["checkpoints"][-_SHOWN:]]
        lines += ["", *table([["ATTEMPT", "STEP", "HEALTH", "CHECKPOINT"], *rows])]
    return [printable(line) for line in lines]


def _whereabouts(checkpoint: dict[str, Any]) -> str:
    if checkpoint["set_aside"]:
        return f"moved to {checkpoint['set_aside']}"
    return str(checkpoint["path"]) + ("" if checkpoint["available"] else " (gone or replaced)")


def _attempt(attempt: dict[str, Any], findings: list[dict[str, Any]]) -> list[str]:
    status = "" if attempt["exit_code"] is None else f", exit status {attempt['exit_code']}"
    step = "" if attempt["last_step"] is None else f", to step {attempt['last_step']}"
    head = f"Attempt {attempt['number']}: {_local(attempt['started'])}, {_lasted(attempt['started'], attempt['ended'])}"
    changed = attempt["adjustments"]
    body = [
        "$ " + shlex.join([*(f"{key}={value}" for key, value in changed["variables"].items()), *attempt["command"]])
    ]
    body += [
        f"{script} also gets: {shlex.join(words)}" for script, words in changed["arguments_inside_wrapper"].items()
    ]
    if changed["lr_scale"] != 1:
        body.append(
            f"Each optimizer step applies {changed['lr_scale']:g} times the rate that the script sets and prints."
        )
    body += [f"TrainingArguments gets {name}={value}." for name, value in changed["trainer_arguments"].items()]
    if changed["max_workers"]:
        body.append(f"DataLoaders get at most {changed['max_workers']} workers.")
    if attempt["set_aside"]:
        body.append(
            f"Before it, {len(attempt['set_aside'])} moved aside, such as {next(iter(attempt['set_aside'].values()))}"
        )
    body += [f"Note ({finding['kind']}): {finding['summary']}" for finding in findings]
    if attempt["diagnosis"] and attempt["diagnosis"]["category"] != "success":
        body += diagnosis_lines(attempt["diagnosis"], locale_language())
    if attempt["decision"]:
        body.append(attempt["decision"]["reason"])
    return [head + step + status, *(f"  {line}" for line in body)]
