"""Keeping the next attempt warm, for jobs that ask for it."""

import os
from collections.abc import Sequence

from ....exporters.probe import standby
from ....exporters.protocol.devices import Device
from ...executors import local
from ...home.paths import Home
from ...model.finding import Finding, FindingKind
from ...recovery import warm_start
from ...settings.job_options import find_program
from ...store.tables import Job
from ...text.formats import Text
from . import launch
from .observer import Following


def is_due(following: Following) -> bool:
    """Once every rank is training, so that warming up does not slow the start."""
    ranks = list(following.seen.ranks.values()) if following.spec.standby else []
    is_training = bool(ranks) and all(rank.last and rank.hello for rank in ranks)
    wanted = following.spec.standby and not following.is_warming and not following.stop
    return wanted and is_training and len(ranks) == ranks[0].hello.get("local_size")


def start(home: Home, job: Job, following: Following, devices: Sequence[Device]) -> Finding | None:
    following.is_warming = True
    folder, spec = home.attempt(job.id, following.number + 1), following.spec
    how = launch.how_to_start(home, job, following.number + 1, following.plan, devices)
    program = os.path.abspath(find_program(spec, how["env"]) or spec.command[0])
    hellos = [rank.hello for rank in following.seen.ranks.values()]
    recipe = warm_start.recipe(spec.command, spec.cwd, program, hellos)
    if how["stdin"]:
        recipe = Text("the job is given a stdin", "任务带有标准输入")
    if isinstance(recipe, Text):
        why = Text(
            f"--standby is off, and restarts are cold: {recipe.en}.", f"--standby 未生效，将冷启动：{recipe.zh}。"
        )
        return Finding("standby", FindingKind.STANDBY_UNAVAILABLE, why)
    command = standby.command(hellos[0]["python"], recipe)
    local.stand_by(folder, {**how, "command": command, "previous": str(following.folder)})
    return None
