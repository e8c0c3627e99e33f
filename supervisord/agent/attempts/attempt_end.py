"""When an attempt has ended: its verdict and the decision, and recording both with what follows from them."""

import contextlib
import dataclasses
import json
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from ....alerts.message import Point
from ....exporters.protocol.devices import Device
from ....exporters.protocol.runs import Proof
from ...checkpoints import inspect
from ...diagnosis import attempt as attempt_diagnosis
from ...diagnosis import catalog, failed_resume
from ...executors.base import UnreachableError
from ...model import lifecycle
from ...model.cause import Cause
from ...model.checkpoint import Checkpoint, CheckpointHealth
from ...model.decision import Decision
from ...model.finding import Finding
from ...model.verdict import Diagnosis, Source
from ...observe import divergence, saved_files
from ...observe.observation import Observation
from ...recovery import policy
from ...recovery.situation import CannotError
from ...store.tables import Attempt, Job
from ...text.formats import LANGUAGES, Text
from ...watch import caveats, stops
from ..context import Context
from ..notify import messages
from ..queue import inventory
from . import history, read_situation
from .move_journal import Journal
from .observer import Following


class Conclusion(NamedTuple):
    diagnosis: Diagnosis | None  # None: it was stopped on request, so there is no cause to name
    decision: Decision
    past: PastAttempt
    event: str  # for the lifecycle
    curves: Mapping[str | None, Sequence[Point]]  # by run
    findings: Sequence[Finding] = ()


def reach(
    context: Context, job: Job, following: Following, ending: dict[str, Any], devices: Sequence[Device]
) -> Conclusion:
    following.read()
    wish = following.stop or {}
    diagnosis = _diagnose(context, following, ending)
    diagnosis = diagnosis and (diagnosis if following.spec.is_local else _with_host(diagnosis, following, ending))
    category, outcome = diagnosis.category if diagnosis else None, following.outcome(ending["time"])
    if diagnosis:
        blame = {"rank": diagnosis.rank, "host": diagnosis.host, "facts": diagnosis.facts}
        outcome = dataclasses.replace(outcome, category=category, **blame)  # type: ignore[arg-type]
    outcome = dataclasses.replace(outcome, kept=_settle_backups(context, job, following))
    if ending["code"] == 0 and len(outcome.runs) == 1:  # its program did not go on to another after all
        outcome = dataclasses.replace(outcome, runs=[dataclasses.replace(outcome.runs[0], is_trial=False)])
    findings = [caveats.of_kept(outcome.kept)] if outcome.kept else []
    is_cancelled, curves = wish.get("reason") == stops.CANCEL and category != Cause.SUCCESS, following.seen.curves()
    past = PastAttempt(
        following.plan, outcome, following.checkpoints() if is_cancelled else _checkpoints(following, category)
    )
    if is_cancelled or category == Cause.SUCCESS:
        said = Text("Cancelled on request.", "已按要求取消。") if is_cancelled else policy.FINISHED
        if wish.get("reason") != stops.RESTART:
            if not is_cancelled:
                unproven = caveats.of_resume(following.plan, following.proof, outcome.runs, has_ended=True)
                findings = [*caveats.at_the_end(outcome.runs, past.checkpoints), *filter(None, [unproven]), *findings]
            decision = Decision(STOP, said, caveats=tuple(finding.summary for finding in findings))
            return Conclusion(diagnosis, decision, past, "cancel" if is_cancelled else "succeed", curves, findings)
    earlier = history.past(job)
    if not following.spec.is_local:
        devices = next(iter(following.devices_by_host.values()), ())
    if category == Cause.CHECKPOINT_CORRUPT:
        earlier = [p._replace(checkpoints=_mark_corrupt(p.checkpoints, following.plan.checkpoint)) for p in earlier]
    situation = read_situation.situation(context, job, following.executor, [*earlier, past], devices)
    if wish.get("reason") != stops.RESTART:
        decision = policy.decide(situation)
    else:
        try:
            decision = policy.by_hand(situation, wish["lr_scale"], wish["from_scratch"])
        except CannotError as error:
            decision = Decision(STOP, error.reason, gave_up=True)
    event = "restart" if decision.action == RESTART else "succeed" if category == Cause.SUCCESS else "fail"
    return Conclusion(diagnosis, decision, past, event, curves, findings)


def _settle_backups(context: Context, job: Job, following: Following) -> dict[str, str]:
    journal = Journal(context.home, job, following.executor)
    with contextlib.suppress(UnreachableError):  # a host that is gone keeps them all
        if following.proof == Proof.PROVEN:
            journal.release(following.number)
        return journal.settle(following.number)
    return {}


def _diagnose(context: Context, following: Following, ending: dict[str, Any]) -> Diagnosis | None:
    seen, extra, checkpoint = following.seen, context.config.signatures, following.plan.checkpoint
    stop = following.stop or stops.refusal_of(seen, checkpoint) or {}
    is_wish = stop.get("reason") in (stops.CANCEL, stops.RESTART)
    if stop and stop["reason"] not in (stops.PEER, stops.NO_START) and (ending.get("stopped") or not is_wish):
        return stops.diagnosis_of(stop, seen)
    if len(following.nodes.spools) > 1:  # each node's records arrive in an order of their own
        ours = stop.get("time", math.inf)
        seen.exits = sorted((exit for exit in seen.exits if exit["time"] < ours), key=lambda exit: exit["time"])
    try:
        logs = following.nodes.logs(catalog.needles((*extra, *catalog.built_in())), stop.get("printed", {}))
        found = attempt_diagnosis.diagnose(logs, ending, seen, extra)
        error = next((exit["error"] for exit in seen.exits if exit.get("while_loading") and "error" in exit), None)
        if error and checkpoint and found.category in (Cause.USER_ERROR, Cause.UNKNOWN):
            return failed_resume.of_failed_load(found, error, checkpoint.path)
        return found
    except Exception:  # a log that trips the parser must not leave the job undecided for ever
        logging.getLogger(__name__).exception("job %s: falling back to the exit status", following.job_id)
        return attempt_diagnosis.diagnose([Source("output", [])], ending, Observation())


def _with_host(diagnosis: Diagnosis, following: Following, ending: dict[str, Any]) -> Diagnosis:
    """By the name that Slurm or ssh knows, which a log may not use."""
    rank = following.seen.ranks.get(-1 if diagnosis.rank is None else diagnosis.rank)
    known = {spool.host for spool in following.nodes.spools}
    if following.spec.script:  # its one runner speaks for all of its nodes
        hosts = known | {other.hello["host"] for other in following.seen.ranks.values() if other.hello}
        named = next((host for host in hosts if host in (diagnosis.host, (diagnosis.host or "").split(".")[0])), None)
        return dataclasses.replace(diagnosis, host=(rank and rank.hello.get("host")) or named)
    cited = [diagnosis.host, *(evidence.file for evidence in diagnosis.evidence[:1])]
    is_ours = diagnosis.category not in (Cause.SUCCESS, Cause.PREEMPTED, Cause.TERMINATED, Cause.DIVERGENCE)
    guess = next((host for host in cited if host in known), ending["host"] if is_ours and ending["code"] else None)
    return dataclasses.replace(diagnosis, host=(rank and rank.hello.get("host")) or guess or None)


def _checkpoints(following: Following, category: str | None) -> list[Checkpoint]:
    found, on_disk = following.checkpoints(), following.executor.on_disk
    if following.spec.checkpoints and not following.refusal:
        path = following.folder / history.MATCHES_FILE
        before = json.loads(path.read_bytes()) if path.exists() else {}
        found += on_disk(inspect.by_glob, following.spec.checkpoints, following.number, before, found)
        found.sort(key=lambda checkpoint: checkpoint.time)
    found, seen = on_disk(inspect.mark_torn, found), following.seen
    if category == Cause.DIVERGENCE or divergence.at_exit(seen, failed=False):
        marked = saved_files.mark_poisoned(found, *divergence.last_safe(seen))
        return [new if following.is_current(old.run) else old for old, new in zip(found, marked, strict=True)]
    return found


def _mark_corrupt(checkpoints: Sequence[Checkpoint], unreadable: Checkpoint | None) -> list[Checkpoint]:
    return [dataclasses.replace(c, health=CheckpointHealth.CORRUPT) if c == unreadable else c for c in checkpoints]


def record(context: Context, session: Session, job: Job, ending: dict[str, Any], reached: Conclusion) -> None:
    """Verdict, decision, next attempt and alerts: all in the caller's one transaction."""
    attempt, diagnosis = job.attempts[-1], reached.diagnosis
    attempt.ended, attempt.exit_code = ending["time"], ending["code"]
    attempt.outcome = dataclasses.asdict(reached.past.outcome)
    attempt.checkpoints = [checkpoint.to_json() for checkpoint in reached.past.checkpoints]
    attempt.diagnosis = {language: diagnosis.to_json(language) for language in LANGUAGES} if diagnosis else None
    if diagnosis and diagnosis.category == Cause.CHECKPOINT_CORRUPT:
        for earlier in job.attempts[:-1]:
            marked = _mark_corrupt(history.checkpoints_of([earlier]), reached.past.plan.checkpoint)
            earlier.checkpoints = [checkpoint.to_json() for checkpoint in marked]
    attempt.curve = [(*point, run) for run, points in reached.curves.items() for point in points]
    outcome, curve = reached.past.outcome, list(reached.curves.values())[-1]
    if outcome.category == Cause.GPU_HARDWARE and outcome.faulty_device and not outcome.hosts:
        inventory.set_cordon(session, outcome.faulty_device, f"it failed under job {job.id}")
    attempt.decision = {language: reached.decision.to_json(language) for language in LANGUAGES}
    if diagnosis:
        messages.of_ending(context, session, job, diagnosis, reached.decision, outcome, curve)
    advance(job, reached.event, reached.decision)


def advance(job: Job, event: str, decision: Decision | None = None) -> None:
    had_ended, job.state = job.state in lifecycle.ENDED, lifecycle.after(job.state, event)
    job.ended = time.time() if job.state in lifecycle.ENDED else None
    if event != "start":  # an attempt that is still waiting for its turn is replaced or dropped
        waiting = [attempt for attempt in job.attempts if attempt.started is None]
        if decision and decision.plan:
            if not waiting:
                job.attempts.append(Attempt(number=len(job.attempts) + 1))
            plan = (
                dataclasses.replace(decision.plan, gpus=[]) if had_ended else decision.plan
            )  # others may have them now
            job.attempts[-1].plan, job.attempts[-1].not_before = plan.to_json(), time.time() + decision.delay
            job.note = job.cleaned = None
        elif waiting:
            job.attempts.remove(waiting[0])
