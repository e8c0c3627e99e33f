"""When an attempt has ended: its verdict and the decision, and recording both with what follows from them."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from trainmedic.alerts.message import Point
from trainmedic.exporters.devices import Device
from trainmedic.supervisord import lifecycle
from trainmedic.supervisord.agent import history, notices, survey
from trainmedic.supervisord.agent.context import Context
from trainmedic.supervisord.agent.following import Following
from trainmedic.supervisord.checkpoints import inspect
from trainmedic.supervisord.diagnosis import attempt as attempt_diagnosis
from trainmedic.supervisord.diagnosis import catalog
from trainmedic.supervisord.diagnosis.model import Diagnosis, Source
from trainmedic.supervisord.diagnosis.sieve import sieve
from trainmedic.supervisord.recovery import ledger, policy
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.recovery.rules import RESTART, STOP
from trainmedic.supervisord.recovery.situation import CannotError, Decision, Past
from trainmedic.supervisord.store.models import Attempt, Job
from trainmedic.supervisord.text import LANGUAGES, Text
from trainmedic.supervisord.watch import divergence, stops
from trainmedic.supervisord.watch.observation import Observation


class Conclusion(NamedTuple):
    diagnosis: Diagnosis | None  # None: it was stopped on request, so there is no cause to name
    decision: Decision
    past: Past
    event: str  # for the lifecycle
    curve: Sequence[Point] = ()


def reach(
    context: Context, job: Job, following: Following, ending: dict[str, Any], devices: Sequence[Device]
) -> Conclusion:
    following.read()
    wish = following.stop or {}
    diagnosis = _diagnose(context, following, ending)
    category = diagnosis.category if diagnosis else None
    facts, rank = (diagnosis.facts, diagnosis.rank) if diagnosis else ({}, None)
    outcome = dataclasses.replace(following.outcome(ending["time"]), category=category, facts=facts, rank=rank)
    past = Past(following.plan, outcome, _checkpoints(following, category))
    if wish.get("reason") == stops.CANCEL and category != "success":
        return Conclusion(diagnosis, Decision(STOP, Text("Cancelled on request.", "已按要求取消。")), past, "cancel")
    earlier = history.past(job)
    if category == "checkpoint_corrupt":
        earlier = [p._replace(checkpoints=_mark_corrupt(p.checkpoints, following.plan.checkpoint)) for p in earlier]
    situation = survey.situation(context, job, [*earlier, past], devices)
    if wish.get("reason") != stops.RESTART:
        decision = policy.decide(situation)
    else:
        try:
            decision = policy.by_hand(situation, wish["lr_scale"], wish["from_scratch"])
        except CannotError as error:
            decision = Decision(STOP, error.reason, gave_up=True)
    event = "restart" if decision.action == RESTART else "succeed" if category == "success" else "fail"
    return Conclusion(diagnosis, decision, past, event, following.seen.curve())


def _diagnose(context: Context, following: Following, ending: dict[str, Any]) -> Diagnosis | None:
    if following.stop and (ending.get("stopped") or following.stop["reason"] not in (stops.CANCEL, stops.RESTART)):
        return stops.diagnosis_of(following.stop, following.seen)
    extra = context.config.signatures
    try:
        lines = sieve(following.spool.all_output(), catalog.needles((*extra, *catalog.built_in())))
        return attempt_diagnosis.diagnose(Source("output", lines), ending, following.seen, extra)
    except Exception:  # a log that trips the parser must not leave the job undecided for ever
        logging.getLogger(__name__).exception("job %s: falling back to the exit status", following.job_id)
        return attempt_diagnosis.diagnose(Source("output", []), ending, Observation())


def _checkpoints(following: Following, category: str | None) -> list[Checkpoint]:
    found = following.checkpoints()
    if following.spec.checkpoints:
        found += inspect.by_glob(following.spec.checkpoints, following.number, following.started, found)
        found.sort(key=lambda checkpoint: checkpoint.time)
    found, seen = inspect.mark_torn(found), following.seen
    if category == "divergence" or divergence.at_exit(seen, failed=False):
        return ledger.mark_poisoned(found, *divergence.last_safe(seen))
    return found


def _mark_corrupt(checkpoints: Sequence[Checkpoint], unreadable: Checkpoint | None) -> list[Checkpoint]:
    return [dataclasses.replace(c, health=ledger.CORRUPT) if c == unreadable else c for c in checkpoints]


def record(context: Context, session: Session, job: Job, ending: dict[str, Any], reached: Conclusion) -> None:
    """Verdict, decision, next attempt and alerts: all in the caller's one transaction."""
    attempt, diagnosis = job.attempts[-1], reached.diagnosis
    attempt.ended, attempt.exit_code = ending["time"], ending["code"]
    attempt.outcome = dataclasses.asdict(reached.past.outcome)
    attempt.checkpoints = [checkpoint.to_json() for checkpoint in reached.past.checkpoints]
    attempt.diagnosis = {language: diagnosis.to_json(language) for language in LANGUAGES} if diagnosis else None
    if diagnosis and diagnosis.category == "checkpoint_corrupt":
        for earlier in job.attempts[:-1]:
            marked = _mark_corrupt(history.checkpoints_of([earlier]), reached.past.plan.checkpoint)
            earlier.checkpoints = [checkpoint.to_json() for checkpoint in marked]
    attempt.decision = {language: reached.decision.to_json(language) for language in LANGUAGES}
    if diagnosis:
        notices.of_ending(context, session, job, diagnosis, reached.decision, reached.past.outcome, reached.curve)
    advance(job, reached.event, reached.decision)


def advance(job: Job, event: str, decision: Decision | None = None) -> None:
    job.state = lifecycle.after(job.state, event)
    job.ended = time.time() if job.state in lifecycle.ENDED else None
    if event != "start":  # an attempt that is still waiting for its turn is replaced or dropped
        waiting = [attempt for attempt in job.attempts if attempt.started is None]
        if decision and decision.plan:
            if not waiting:
                job.attempts.append(Attempt(number=len(job.attempts) + 1))
            job.attempts[-1].plan, job.attempts[-1].not_before = decision.plan.to_json(), time.time() + decision.delay
        elif waiting:
            job.attempts.remove(waiting[0])
