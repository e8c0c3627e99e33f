"""Turning a plan into what a runner needs."""

import os
import shlex
import socket
from pathlib import Path
from typing import Any

from trainmedic.supervisord.agent import history
from trainmedic.supervisord.checkpoints import shelf
from trainmedic.supervisord.executors import local
from trainmedic.supervisord.home import Home, write_private
from trainmedic.supervisord.masking import mask_command
from trainmedic.supervisord.recovery import knobs
from trainmedic.supervisord.recovery.plan import Plan, render
from trainmedic.supervisord.runner import layout
from trainmedic.supervisord.spec import JobSpec
from trainmedic.supervisord.store.models import Attempt, Job

_GRACE_SECONDS = 15  # between SIGTERM and SIGKILL, for a script that saves when it is told to stop


def command_of(home: Home, job: Job, attempt: Attempt) -> tuple[list[str], dict[str, Any]]:
    plan = Plan.from_json(attempt.plan)
    return render(job.spec["command"], plan, _copies(home.attempt(job.id, attempt.number), plan))


def without_us(home: Home, job: Job) -> str | None:
    """A command that trains from the start with the newest settings, and in a comment what it cannot carry."""
    attempt = next((attempt for attempt in reversed(job.attempts) if attempt.started), None)
    if attempt is None:
        return None
    plan, notes = Plan.from_json(attempt.plan).carried_over(), []
    words = [*job.spec["command"], *(job.attempts[0].outcome or {}).get("arguments", ())]
    if plan.lr_scale != 1 and (rates := knobs.find_in_words(words, knobs.LEARNING_RATE)):
        plan = knobs.turn(plan, rates, float(f"{rates[0].value * plan.lr_scale:.6g}"))
    elif plan.lr_scale != 1:
        notes.append(f"multiply the learning rate by {plan.lr_scale:g}")
    command, edits = render(job.spec["command"], plan, _copies(home.attempt(job.id, attempt.number), plan))
    for script, edit in edits.items():
        notes.append(f"give {script}: {shlex.join([*edit['arguments'], *edit['replace'].values()])}")
    notes += [f"set {name}={value}" for name, value in plan.trainer_arguments.items()]
    notes += [f"set num_workers={plan.max_workers}"] * bool(plan.max_workers)
    line = shlex.join([*(f"{name}={value}" for name, value in plan.env.items()), *mask_command(command)])
    line = f"ulimit -n {plan.open_files}; {line}" if plan.open_files else line
    return f"{line}  # and {'; '.join(notes)}" if notes else line


def _copies(folder: Path, plan: Plan) -> dict[str, str]:
    return {name: str(folder / f"config-{i}" / os.path.basename(name)) for i, name in enumerate(plan.config_edits)}


def prepare(home: Home, job: Job, attempt: Attempt) -> dict[str, str]:
    """Arrange the checkpoints and fill the attempt's folder. Returns what was moved aside, and where to."""
    folder, spec, plan = home.attempt(job.id, attempt.number), JobSpec(**job.spec), Plan.from_json(attempt.plan)
    folder.mkdir(parents=True, exist_ok=True)
    moved = shelf.arrange(plan, spec.cwd, f"job-{job.id}-attempt-{attempt.number - 1}")
    for name, copy in _copies(folder, plan).items():
        text = Path(spec.cwd, name).read_text(encoding="utf-8-sig", errors="surrogateescape")
        Path(copy).parent.mkdir(exist_ok=True)
        write_private(Path(copy), knobs.edit_document(text, plan.config_edits[name]).encode(errors="surrogateescape"))
    command, edits = command_of(home, job, attempt)
    launch = {**how_to_start(home, job, attempt.number, plan), "command": command}
    local.prepare(folder, launch, _probe_settings(home, job, attempt, spec, plan), edits)
    return moved


def how_to_start(home: Home, job: Job, number: int, plan: Plan) -> dict[str, Any]:
    """All that a runner needs but the command."""
    shell = history.shell_of(home, job.id)
    limits = dict(shell.limits)
    if plan.open_files:
        limits["RLIMIT_NOFILE"] = [plan.open_files, limits["RLIMIT_NOFILE"][1]]
    path = [str(local.site_folder(home.attempt(job.id, number))), *filter(None, [shell.env.get("PYTHONPATH")])]
    # Output goes to a pipe, where Python would hold it back, and lose it when a rank is killed.
    env = {"PYTHONUNBUFFERED": "1", **shell.env, **plan.env, "PYTHONPATH": ":".join(path)}
    env[layout.MARKER] = f"{job.key}-{number}"
    inherited = {"umask": shell.umask, "limits": limits, "cpus": shell.cpus}
    return {"cwd": job.spec["cwd"], "env": env, "grace_seconds": _GRACE_SECONDS, **inherited}


def _probe_settings(home: Home, job: Job, attempt: Attempt, spec: JobSpec, plan: Plan) -> dict[str, Any]:
    return {
        "format": layout.FORMAT,
        "host": socket.gethostname(),
        "pipe": str(home.attempt(job.id, attempt.number) / layout.PROBE_PIPE),
        "cwd": spec.cwd,
        "job_key": job.key[:12],
        "attempt": attempt.number,
        "checkpoints": spec.checkpoints,
        "keep": str(home.job(job.id) / "kept") if spec.keep_checkpoints else None,
        "kept_inodes": shelf.kept_inodes(history.checkpoints_of(job.attempts)),
        "standby": spec.standby,
        "trainer_arguments": plan.trainer_arguments,
        "batch_changed": plan.batch_changed,
        "lr_scale": plan.lr_scale,
        "max_workers": plan.max_workers,
        "first_loss": plan.first_loss,
        "first_step": plan.checkpoint.step if plan.checkpoint else None,
        "resume_from": plan.checkpoint.path if plan.checkpoint else None,
        "resume_in_framework": plan.resume_in_framework,
    }
