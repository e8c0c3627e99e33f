"""When an attempt has ended: the decision, and recording it with the verdict and all that follows from them."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session

from ....exporters.protocol.devices import Device
from ....exporters.protocol.runs import Proof
from ...checkpoints import inspect
from ...executors.base import UnreachableError
from ...model import rendered
from ...model.attempt import Ending, Outcome, PastAttempt, Stop, StopReason
from ...model.cause import Cause
from ...model.checkpoint import Checkpoint, CheckpointHealth
from ...model.decision import Decision
from ...model.finding import Finding
from ...model.lifecycle import Event
from ...model.plan import Plan
from ...model.rule import Action
from ...model.verdict import Diagnosis, Facts
from ...observe import divergence, saved_files
from ...recovery import policy
from ...recovery.situation import CannotError, Situation
from ...store import transitions
from ...store.tables import CurvePoint, Job
from ...text.language import LANGUAGES, Text, join
from ...text.sentences import recovery as say
from ...text.sentences import saving as say_saving
from ...watch import caveats, save_results
from ..context import Context
from ..notify import messages
from ..queue import inventory
from . import launch, read_situation, verdict
from .move_journal import MoveJournal, Purpose
from .observer import Observer


class AttemptEnd(NamedTuple):
    diagnosis: Diagnosis | None  # None: it was stopped on request, so there is no cause to name
    decision: Decision
    past: PastAttempt
    event: Event
    findings: Sequence[Finding] = ()


def decide(
    context: Context, job: Job, observer: Observer, stop: Stop | None, ending: Ending, devices: Sequence[Device]
) -> AttemptEnd:
    attempt, reason = observer.attempt, stop.reason if stop else None
    diagnosis = verdict.reach(observer, stop, ending, context.config.signatures)
    outcome = _outcome(observer, ending, diagnosis, _settle_backups(context, job, observer, diagnosis))
    findings = [caveats.of_kept(outcome.kept)] if outcome.kept else []
    has_succeeded = outcome.category == Cause.SUCCESS
    if reason == StopReason.CANCEL and not has_succeeded:
        past = PastAttempt(attempt.plan, outcome, observer.checkpoints())
        return AttemptEnd(diagnosis, _stop(say.CANCELLED, findings), past, Event.CANCEL, findings)
    written = [] if outcome.facts.wrong_guess else _checkpoints(observer, outcome, stop)
    if reason == StopReason.PAUSE and not has_succeeded:
        past = PastAttempt(attempt.plan, dataclasses.replace(outcome, facts=Facts(was_paused=True)), written)
        said = join([say_saving.PAUSED, save_results.at_the_end(observer.seen.extra_saves.newest, is_restarted=True)])
        return AttemptEnd(diagnosis, _stop(said, findings), past, Event.PAUSE, findings)
    past = PastAttempt(attempt.plan, outcome, written)
    if has_succeeded and reason != StopReason.RESTART:
        unproven = caveats.of_resume(attempt.plan, observer.proof, outcome.runs, has_ended=True)
        findings = [
            *caveats.at_the_end(outcome.runs, past.checkpoints),
            *filter(None, [unproven, caveats.of_exit(outcome.facts)]),
            *findings,
        ]
        return AttemptEnd(diagnosis, _stop(say.FINISHED, findings), past, Event.SUCCEED, findings)
    earlier = job.past
    if outcome.category == Cause.CHECKPOINT_CORRUPT:
        earlier = [each._replace(checkpoints=_mark_corrupt(each.checkpoints, attempt.plan)) for each in earlier]
    if not attempt.spec.is_local:
        devices = next(iter(observer.devices_by_host.values()), ())
    decision = _decision(read_situation.situation(context, job, attempt.executor, [*earlier, past], devices), stop)
    saved = save_results.at_the_end(observer.seen.extra_saves.newest, decision.action == Action.RESTART)
    decision = dataclasses.replace(decision, reason=join([decision.reason, saved]))
    event = Event.RESTART if decision.action == Action.RESTART else Event.SUCCEED if has_succeeded else Event.FAIL
    return AttemptEnd(diagnosis, decision, past, event, findings)


def _stop(reason: Text, findings: Sequence[Finding]) -> Decision:
    return Decision(Action.STOP, reason, caveats=tuple(finding.summary for finding in findings))


def _decision(situation: Situation, stop: Stop | None) -> Decision:
    if not stop or stop.reason != StopReason.RESTART:
        return policy.decide(situation)
    try:
        return policy.by_hand(situation, stop.lr_scale, stop.from_scratch)
    except CannotError as error:
        return Decision(Action.STOP, error.reason, gave_up=True)


def _outcome(observer: Observer, ending: Ending, found: Diagnosis | None, kept: dict[str, str]) -> Outcome:
    outcome = dataclasses.replace(observer.as_past(ending.time).outcome, kept=kept)
    if found:
        outcome = dataclasses.replace(
            outcome, category=found.category, rank=found.rank, host=found.host, facts=found.facts
        )
    if ending.exit.code == 0 and len(outcome.runs) == 1:  # its program did not go on to another after all
        outcome = dataclasses.replace(outcome, runs=[dataclasses.replace(outcome.runs[0], is_trial=False)])
    return outcome


def _settle_backups(context: Context, job: Job, observer: Observer, found: Diagnosis | None) -> dict[str, str]:
    moves, number = MoveJournal(context.home, job, observer.attempt.executor), observer.attempt.number
    with contextlib.suppress(UnreachableError):  # a host that is gone keeps them all
        if observer.proof == Proof.PROVEN:
            moves.release(number)
        if found and found.facts.wrong_guess:
            return moves.settle(number, Purpose.UNTIL_PROVEN, Purpose.BACKUP)
        # A script may save again before its first step, which the probe records only at that step.
        has_failed_early = found and found.category != Cause.SUCCESS and not observer.seen.stepping
        return (
            moves.settle(number, Purpose.UNTIL_PROVEN)
            if has_failed_early and observer.seen.has_heard_probe
            else moves.settle(number)
        )
    return {}


def _checkpoints(observer: Observer, outcome: Outcome, stop: Stop | None) -> list[Checkpoint]:
    attempt, seen, found = observer.attempt, observer.seen, observer.checkpoints()
    on_disk, has_run = attempt.executor.on_disk, not stop or stop.error is None
    if attempt.spec.checkpoints and has_run:
        before = launch.matches_before(attempt.folder)
        found += on_disk(inspect.by_glob, attempt.spec.checkpoints, attempt.number, before, found)
        found.sort(key=lambda checkpoint: checkpoint.time)
    found = on_disk(inspect.mark_torn, found)
    if outcome.category == Cause.DIVERGENCE or divergence.at_exit(seen, failed=False):
        before_bad_batch = (outcome.facts.bad_step or 0) - 1 if outcome.facts.sudden else -1
        marked = saved_files.mark_poisoned(found, *divergence.last_safe(seen), before_bad_batch)
        return [new if seen.is_current(old.run) else old for old, new in zip(found, marked, strict=True)]
    return found


def _mark_corrupt(checkpoints: Sequence[Checkpoint], failed: Plan) -> list[Checkpoint]:
    return [
        dataclasses.replace(each, health=CheckpointHealth.CORRUPT) if each == failed.checkpoint else each
        for each in checkpoints
    ]


def record(context: Context, session: Session, job: Job, observer: Observer, ending: Ending, end: AttemptEnd) -> None:
    """Verdict, decision, next attempt and alerts: all in the caller's one transaction."""
    row, diagnosis, outcome = job.attempts[-1], end.diagnosis, end.past.outcome
    row.ended, row.exit_code = ending.time, ending.exit.code
    row.outcome, row.checkpoints, row.ranks = outcome, list(end.past.checkpoints), observer.ranks()
    row.curve = CurvePoint.all_of(observer.seen.curves())
    row.decision = {language: rendered.of_decision(end.decision, language) for language in LANGUAGES}
    if outcome.category == Cause.CHECKPOINT_CORRUPT:
        for earlier in job.attempts[:-1]:
            earlier.checkpoints = _mark_corrupt(earlier.checkpoints or (), end.past.plan)
    if outcome.category == Cause.GPU_HARDWARE and outcome.faulty_device and not outcome.hosts:
        inventory.set_cordon(session, outcome.faulty_device, f"it failed under job {job.id}")
    if diagnosis:
        row.diagnosis = {language: rendered.of_diagnosis(diagnosis, language) for language in LANGUAGES}
        messages.of_ending(context, session, job, diagnosis, end.decision, outcome, observer.seen.curve())
    transitions.advance(job, end.event, end.decision)
