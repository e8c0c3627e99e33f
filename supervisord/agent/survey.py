"""Gathering, from disk and machine, the situation that the policy decides on."""

import contextlib
import dataclasses
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from trainmedic.exporters.devices import Device, visible_count
from trainmedic.supervisord.agent import history
from trainmedic.supervisord.agent.context import Context
from trainmedic.supervisord.checkpoints import inspect
from trainmedic.supervisord.recovery import knobs, ledger, rules
from trainmedic.supervisord.recovery.situation import Machine, Past, Situation
from trainmedic.supervisord.spec import JobSpec
from trainmedic.supervisord.store.models import Job

_LARGEST_DOCUMENT = 1 << 20
_NEWEST_CHECKED = 200


def situation(context: Context, job: Job, attempts: Sequence[Past], devices: Sequence[Device]) -> Situation:
    config, spec, last = context.config, JobSpec(**job.spec), attempts[-1]
    spec = dataclasses.replace(spec, alert_only=spec.alert_only or config.alert_only)
    shell = history.shell_of(context.home, job.id)
    written = [checkpoint for past in attempts for checkpoint in past.checkpoints]
    sound = [checkpoint for checkpoint in written if checkpoint.health in (ledger.HEALTHY, ledger.UNSTABLE)]
    whole = [checkpoint for checkpoint in sound[-_NEWEST_CHECKED:] if inspect.is_whole(checkpoint)]
    # The first attempt's arguments are the user's own; later ones carry our edits.
    words = [*spec.command, *next((past.outcome.arguments for past in attempts if past.outcome.script), ())]
    soft, hard = shell.limits.get("RLIMIT_NOFILE", (0, 0))
    idle = [device.uuid for device in devices if device.kind == "cuda" and device.is_idle]
    unseen = []
    if all(checkpoint.kind == ledger.INHERITED for checkpoint in written) and last.outcome.category != "success":
        named = (os.path.join(spec.cwd, word.rpartition("=")[2]) for word in words)
        folders = [*(os.path.normpath(path) for path in named if os.path.isdir(path)), spec.cwd]
        unseen = inspect.look_alikes(folders, job.submitted, str(context.home.state), last.outcome.other_saves)
    return Situation(
        spec,
        attempts,
        whole,
        rules.for_cause(last.outcome.category or "", config.policy, spec.policy),
        unseen,
        knobs.collect(words, _documents(words, spec.cwd), shell.env, last.outcome.options, last.plan),
        Machine(_free_port(), visible_count(devices, shell.env), idle, (soft, hard)),
    )


def _documents(words: Sequence[str], cwd: str) -> dict[str, str]:
    documents = {}
    for name in (word.rpartition("=")[2] for word in words):
        if name.endswith((".yaml", ".yml", ".json")):
            with contextlib.suppress(OSError, ValueError):
                if Path(cwd, name).stat().st_size <= _LARGEST_DOCUMENT:
                    documents[name] = Path(cwd, name).read_text(encoding="utf-8-sig")
    return documents


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
