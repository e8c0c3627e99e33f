"""What the agent makes of a running attempt: findings to report, and reasons to stop it."""

import contextlib
import dataclasses
import time
from typing import Any

from ...executors.base import UnreachableError
from ...model.checkpoint import Checkpoint, CheckpointHealth
from ...model.finding import Finding, FindingKind
from ...recovery import resume
from ...store import tables
from ...store.database import find_job
from ...text.formats import Text
from ...watch import caveats, findings, machine, peers, stops
from ..context import Context
from ..notify import messages
from ..notify.outbox import Outbox
from . import stacks
from .observer import Following

_SPY_AFTER_SECONDS, _SPY_SECONDS = 5.0, 8.0
_BLIND_SECONDS = 30.0
_MOST_STALLS = 10  # for one attempt


class Watching:
    def __init__(self, context: Context, outbox: Outbox) -> None:
        self._context, self._outbox = context, outbox

    def note_findings(self, following: Following) -> None:
        seen, now = following.seen, time.time()
        previous, seconds = following.previous, now - following.started
        for finding in (
            *findings.find(seen, following.plan, seconds),
            *caveats.while_running(runs := seen.runs.all()),
            *filter(None, [caveats.of_resume(following.plan, following.proof, runs, has_ended=False)]),
            *peers.find(seen, following.device_of_rank),
            *machine.find(seen, following.devices_by_host),
        ):
            self.report(following, finding)
        if following.awaits_recovery and previous and findings.has_recovered(seen, following.plan, previous, seconds):
            with self._context.database.transaction() as session:
                messages.of_recovery(
                    self._context, session, find_job(session, following.job_id), following.outcome(now)
                )
            following.awaits_recovery = False
            self._outbox.wake()

    def note_cluster(self, following: Following) -> None:
        blind, now = following.executor.blind, time.monotonic()
        following.blind_since = (following.blind_since or now) if blind else None
        if now > (following.blind_since or now) + _BLIND_SECONDS:
            summary = Text(
                f"Out of sight: {blind.en}. Nothing is restarted until it answers, as it may still be training. "
                f"If it is gone for good: trainmedic cancel --force {following.job_id}",
                f"失去联系：{blind.zh}。它可能仍在训练，恢复联系之前不会重启。"
                f"如确认它不会恢复：trainmedic cancel --force {following.job_id}",
            )
            self.report(following, Finding("blind", FindingKind.HOST_UNREACHABLE, summary, alerts=True))
        if not following.has_checked_sharing and not blind and following.seen.saves:
            old = [
                c for c in following.checkpoints() if c.health == CheckpointHealth.HEALTHY and c.time < time.time() - 65
            ]
            if old:  # by now NFS shows it everywhere
                following.has_checked_sharing = True
                self._context.later(0, self._check_sharing, following, old[-1])

    def _check_sharing(self, following: Following, checkpoint: Checkpoint) -> None:
        with contextlib.suppress(UnreachableError, OSError):
            hosts = following.executor.hosts_without(checkpoint)
            if 0 < len(hosts) < len(following.spec.hosts):
                summary = resume.not_visible(checkpoint.path, hosts)
                self.report(following, Finding("sharing", FindingKind.CHECKPOINT_NOT_SHARED, summary, alerts=True))

    def note_stall(self, following: Following) -> None:
        clock, now = following.clock, time.monotonic()
        may_train = following.seen.ranks or following.seen.heartbeats
        if may_train and clock.quiet > _SPY_AFTER_SECONDS and now > following.next_spy:
            following.next_spy = now + _SPY_SECONDS
            self._context.later(0, stacks.fill_in, following)
        is_new = sum(key.startswith(FindingKind.STALL) for key in following.reported) < _MOST_STALLS
        if is_new and (finding := findings.of_stall(following.seen, clock)):
            self.report(following, finding)

    def reason_to_stop(self, following: Following) -> dict[str, Any] | None:
        spec, plan, seen = following.spec, following.plan, following.seen
        only_alerts = spec.alert_only or self._context.config.alert_only
        if not only_alerts and (peer := following.nodes.reason_to_stop(time.monotonic())):
            return peer
        was_told = bool(plan.resume_arguments or plan.resume_in_framework)
        reason = stops.reason_to_stop(seen, following.clock, spec.hang_timeout, plan.checkpoint, was_told)
        if reason and "proof" in reason:  # the process is held, so there is nothing to leave alone
            return reason
        if reason and reason["reason"] == stops.HANG:  # the restart's own alert says it all
            self.report(following, findings.stall_now(seen, following.clock)._replace(alerts=only_alerts))
        elif reason and only_alerts and (diagnosis := stops.diagnosis_of(reason, seen)):
            self.report(following, Finding(diagnosis.category, diagnosis.category, diagnosis.summary, alerts=True))
        return None if only_alerts else reason

    def report(self, following: Following, found: Finding) -> None:
        if found.key in following.reported:
            return
        with self._context.database.transaction() as session:
            job, now = find_job(session, following.job_id), time.time()
            earlier = [finding.attempt for finding in job.findings if finding.summary["key"] == found.key]
            if following.number not in earlier:
                summary = {"key": found.key, **dataclasses.asdict(found.summary)}
                summary |= {"evidence": list(found.evidence), "stacks": list(found.stacks)}
                job.findings.append(
                    tables.Finding(
                        attempt=following.number, kind=found.kind, rank=found.rank, summary=summary, time=now
                    )
                )
                if found.alerts and (found.kind == FindingKind.STALL or not earlier):  # a restart has the same set-up
                    messages.of_finding(self._context, session, job, found, following.outcome(now))
        following.reported.add(found.key)
        self._outbox.wake()
