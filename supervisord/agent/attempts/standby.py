"""Keeping the next attempt warm, for jobs that ask for it."""

import dataclasses
import os
from collections.abc import Sequence

from ....exporters.probe import standby
from ....exporters.protocol.devices import Device
from ...executors import local
from ...model.finding import Finding, FindingKind
from ...recovery import warm_start
from ...settings.job_options import find_program
from ...text.language import Text
from ...text.sentences import waiting as say
from ..context import Context
from . import launch
from .observer import Observer


def is_due(observer: Observer) -> bool:
    """Once every rank is training, so that warming up does not slow the start."""
    ranks = list(observer.seen.ranks.values()) if observer.attempt.spec.standby else []
    is_training = bool(ranks) and all(rank.has_stepped and rank.has_greeted for rank in ranks)
    return is_training and len(ranks) == ranks[0].hello.local_size


def start(context: Context, observer: Observer, devices: Sequence[Device]) -> Finding | None:
    """Returns why it cannot, if so."""
    attempt, spec = observer.attempt, observer.attempt.spec
    job = context.database.load(attempt.job_id, brief=True)
    cold = launch.for_command(spec.command, context.home, job, attempt.number + 1, attempt.plan, devices)
    program = os.path.abspath(find_program(spec, cold.env) or spec.command[0])
    hellos = [rank.hello for rank in observer.seen.ranks.values()]
    recipe = warm_start.recipe(spec.command, spec.cwd, program, hellos)
    if cold.stdin:
        recipe = say.HAS_STDIN
    if isinstance(recipe, Text):
        why = say.STANDBY_OFF(why=recipe)
        return Finding("standby", FindingKind.STANDBY_UNAVAILABLE, why)
    warm = dataclasses.replace(cold, command=standby.command(hellos[0].python, recipe), previous=str(attempt.folder))
    local.stand_by(context.home.attempt(job.id, attempt.number + 1), warm)
    return None
