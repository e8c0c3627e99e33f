"""Jobs as the API shows them: no environment, and tokens masked."""

import datetime
import math
import time
from typing import Any

from ..agent.attempts import history, launch
from ..agent.attempts.observer import Following
from ..checkpoints import inspect, links
from ..executors.slurm import executor
from ..home.paths import Home
from ..model.cause import Cause
from ..model.lifecycle import JobState
from ..model.plan import Plan
from ..model.run import Run, RunState
from ..store.tables import Attempt, Job
from ..text.formats import Text, duration
from ..text.masking import mask, mask_command
from ..watch import eta
from . import plain_command

_NEWEST_CHECKPOINTS = 50


def _stamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")


def _number(value: float | None) -> float | str | None:
    return value if value is None or math.isfinite(value) else str(value)  # JSON has no NaN


def state_of(job: Job, waits_for: Text) -> str:
    """An attempt that Slurm has not started yet is committed, but does not run."""
    if job.state == JobState.RUNNING and waits_for:
        return JobState.RESTARTING if len(job.attempts) > 1 else JobState.QUEUED
    return job.state


def is_scheduled(job: Job) -> bool:
    return bool(job.repeats or (job.state == JobState.QUEUED and (job.spec.get("at") or job.waits_on)))


def summary(home: Home, job: Job, following: Following | None, waits_for: Text, language: str) -> dict[str, Any]:
    started = [attempt for attempt in job.attempts if attempt.started]
    causes = [attempt.diagnosis["en"]["category"] for attempt in started if attempt.diagnosis]
    steps = [attempt.outcome["last_step"] for attempt in started[-1:] if attempt.outcome]
    due = next((a.not_before for a in job.attempts if not a.started and a.not_before > time.time()), None)
    blind = following.executor.blind if following and job.state == JobState.RUNNING else Text()
    when = Text(f"due in {(left := duration(due - time.time()))}", f"{left} 后开始") if due else Text()
    return {
        "id": str(job.id),
        "name": job.name,
        "state": state_of(job, waits_for),
        "waiting_for": (waits_for or when or blind).get(language) or None,
        "note": job.note and job.note[language],
        "schedule": {key: job.spec.get(key) for key in ("at", "cron", "timezone", "after")} | {"next": _stamp(due)}
        if is_scheduled(job)
        else None,
        "command": home.secrets(job.id).mask_within(mask_command(job.spec["command"])),
        "submitted": _stamp(job.submitted),
        "ended": _stamp(job.ended),
        "restarts": max(len(started) - 1, 0),
        "step": steps[0] if steps else following and following.seen.step,
        "last_cause": next((cause for cause in reversed(causes) if cause != Cause.SUCCESS), None),
    }


def detail(
    home: Home, job: Job, following: Following | None, waits_for: Text, language: str, brief: bool
) -> dict[str, Any]:
    """`brief` leaves out the checkpoints and ranks, for callers that ask often."""
    running = following if following and job.state == JobState.RUNNING else None
    now, secrets = time.time(), home.secrets(job.id)
    sightings = _sightings(job, None if brief else running)
    numbers = _run_numbers(sightings)
    view = summary(home, job, following, waits_for, language) | {
        "logs_removed": _stamp(job.cleaned),
        "cwd": job.spec["cwd"],
        "muted_until": _stamp(job.muted_until) if (job.muted_until or 0) > now else None,
        "options": {
            key: mask(v) if isinstance(v, str) else mask_command(v) if isinstance(v, list) else v
            for key, v in job.spec.items()
            if key not in ("command", "cwd", "name")
        },
        "attempts": [_attempt(home, job, attempt, language, numbers) for attempt in job.attempts if attempt.started],
        "next_attempt_at": next((_stamp(max(a.not_before, now)) for a in job.attempts if not a.started), None),
        "findings": [
            {"kind": f.kind, "rank": f.rank, "summary": f.summary[language] or f.summary["en"], "attempt": f.attempt}
            | {"time": _stamp(f.time), "evidence": f.summary.get("evidence", []), "stacks": f.summary.get("stacks", [])}
            for f in job.findings
        ],
    }
    view |= {key: secrets.mask_within(view[key]) for key in ("options", "attempts", "findings")}
    if brief:
        return view
    checkpoints = history.checkpoints_of(job.attempts) + (running.checkpoints() if running else [])
    moved = {attempt.number - 1: attempt.set_aside or {} for attempt in job.attempts}
    view["goodput"] = history.goodput(job, running.outcome(now) if running else None, now)
    view["total_steps"], view["seconds_left"] = eta.of(running.seen, running.clock) if running else (None, None)
    view["without_trainmedic"] = secrets.mask_within(plain_command.without_us(home, job))
    view["checkpoints"] = [
        {
            **{key: getattr(checkpoint, key) for key in ("path", "step", "attempt", "kind", "health")},
            "run": numbers.get(checkpoint.run),
            "available": None if job.spec.get("hosts") else inspect.is_whole(checkpoint),
            "set_aside": moved.get(checkpoint.attempt, {}).get(checkpoint.path)
            if checkpoint.health != "healthy"
            else None,
        }
        for checkpoint in checkpoints[-_NEWEST_CHECKPOINTS:]
    ]
    gpus = following.devices if following else {}
    view["runs"] = secrets.mask_within(_runs(sightings, numbers))
    folders = [str(home.job(job.id) / "kept"), *links.folders_of(checkpoints)]
    view["held_bytes"] = None if job.spec.get("hosts") else links.held_bytes(set(folders))
    view["ranks"] = [
        {
            "rank": rank.number,
            "pid": rank.pid,
            "host": rank.hello.get("host"),
            "step": rank.last.get("step"),
            "gpu": gpus.get(str(rank.number)),
        }
        | {
            name: _number(rank.values.get(key))
            for name, key in (
                ("loss", "loss"),
                ("grad_norm", "grad_norm"),
                ("learning_rate", "lr"),
                ("step_seconds", "seconds"),
            )
        }
        for rank in sorted(following.seen.ranks.values() if following else (), key=lambda rank: rank.number)
    ]
    return view


def _sightings(job: Job, running: Following | None) -> list[tuple[Attempt, Run]]:
    ended = [(a, Run.from_json(run)) for a in job.attempts for run in (a.outcome or {}).get("runs", ())]
    return ended + [(job.attempts[-1], run) for run in (running.seen.runs.all() if running else ())]


def _run_numbers(sightings: list[tuple[Attempt, Run]]) -> dict[str | None, int]:
    """From 1, in the order in which the job first came to each."""
    ids = dict.fromkeys(run.id for _, run in sightings)
    return {run: number for number, run in enumerate(ids, 1)}


def _runs(sightings: list[tuple[Attempt, Run]], numbers: dict[str | None, int]) -> list[dict[str, Any]]:
    found = []
    for attempt, run in sightings:
        plan = Plan.from_json(attempt.plan)
        state = "diverged" if run.has_diverged else "ruined" if run.is_ruined else str(run.state)
        found.append(
            {
                "number": numbers[run.id],
                "attempt": attempt.number,
                "name": mask(run.name),
                "state": "training" if state == RunState.UNFINISHED and not attempt.ended else state,
                "first_step": run.first_step,
                "last_step": run.last_step,
                "learning_rate": run.lr,
                "lr_scale": next((p.lr_scale for p in (plan, *plan.other_runs) if p.run in (None, run.id)), 1.0),
                "resume": run.proof,
            }
        )
    return found


def curves(job: Job, following: Following | None) -> dict[str, Any]:
    running, now = following if job.state == JobState.RUNNING else None, time.time()
    numbers, found = _run_numbers(_sightings(job, running)), []
    for attempt in (attempt for attempt in job.attempts if attempt.started):
        by_run: dict[str | None, list[Any]] = running.seen.curves() if running and not attempt.ended else {}
        for point in attempt.curve or ():
            by_run.setdefault(point[3] if len(point) > 3 else None, []).append(point[:3])
        shown = {run: [(step, _number(a), _number(b)) for step, a, b in points] for run, points in by_run.items()}
        runs = [{"run": numbers[run], "points": points} for run, points in shown.items() if run in numbers]
        found.append({"attempt": attempt.number, "points": next(reversed(shown.values()), []), "runs": runs})
    return {"attempts": found, "seconds": history.time_spent(job, running.outcome(now) if running else None, now)}


def _attempt(home: Home, job: Job, attempt: Attempt, language: str, numbers: dict[str | None, int]) -> dict[str, Any]:
    plan, outcome = Plan.from_json(attempt.plan), attempt.outcome or {}
    command, edits = launch.command_of(home, job, attempt)
    return {
        "number": attempt.number,
        "command": mask_command(command),
        "started": _stamp(attempt.started),
        "ended": _stamp(attempt.ended),
        "exit_code": attempt.exit_code,
        "last_step": outcome.get("last_step"),
        "was_warm": outcome.get("was_warm"),
        "run": numbers.get(plan.run),
        "kept": outcome.get("kept", {}),
        "resumed_from": plan.checkpoint.path if plan.checkpoint else None,
        "resumed_step": plan.checkpoint.step if plan.checkpoint else None,
        "adjustments": {
            "lr_scale": plan.lr_scale,
            "max_workers": plan.max_workers,
            "open_files": plan.open_files,
            "variables": plan.env,
            "trainer_arguments": plan.trainer_arguments,
            "arguments_inside_wrapper": {script: mask_command(edit[0]["arguments"]) for script, edit in edits.items()},
        },
        "set_aside": attempt.set_aside or {},
        "gpus": plan.gpus,
        "hosts": outcome.get("hosts") or job.spec.get("hosts", []),
        "slurm_job": executor.record_of(home.attempt(job.id, attempt.number)).get("id")
        if job.spec.get("slurm")
        else None,
        "diagnosis": attempt.diagnosis[language] if attempt.diagnosis else None,
        "decision": {"caveats": [], **attempt.decision[language]} if attempt.decision else None,
    }
