"""One running attempt, as this agent follows it. All of it can be rebuilt from the spool and the database."""

import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainmedic.exporters import devices
from trainmedic.exporters.devices import Device
from trainmedic.supervisord.recovery import ledger
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.recovery.plan import Plan
from trainmedic.supervisord.recovery.situation import Outcome
from trainmedic.supervisord.spec import JobSpec
from trainmedic.supervisord.spool import Spool
from trainmedic.supervisord.store.models import Job
from trainmedic.supervisord.watch import divergence
from trainmedic.supervisord.watch.observation import Observation

_log = logging.getLogger(__name__)


class Following:
    def __init__(self, job: Job, folder: Path) -> None:
        attempt = job.attempts[-1]
        self.job_id, self.number, self.started = job.id, attempt.number, attempt.started or time.time()
        self.spec, self.plan = JobSpec(**job.spec), Plan.from_json(attempt.plan)
        self.previous = Outcome(**job.attempts[-2].outcome or {}) if attempt.number > 1 else None
        self.stop: dict[str, Any] | None = attempt.stop
        self.awaits_recovery = bool(
            self.previous and self.previous.category not in (None, "success") and not attempt.recovered
        )
        self.spool, self.seen = Spool(folder), Observation()
        self.reported: set[str] = set()
        self.is_concluding = self.is_warming = False
        self.devices: dict[str, str] = {}  # rank -> UUID, remembered because a dead rank holds none
        self.next_runner_check = 0.0
        self.quiet_seconds = 0.0
        self._progress: object = None
        self._read_at = time.monotonic()
        self._reading = threading.Lock()

    def read(self) -> None:
        with self._reading:
            for record in self.spool.records():
                try:
                    self.seen.add(record)
                except (LookupError, TypeError, ValueError):
                    _log.warning("job %s: skipped a malformed record", self.job_id)
            output = self.spool.newest_output()
            self.seen.add_output(output.decode(errors="replace"), time.time())
            now, progress = time.monotonic(), (self.seen.step, len(self.seen.files))
            moved = progress != self._progress or (bool(output) and not self.seen.has_probe_steps)
            # Only time that we watched counts, so that a suspended machine is no hang.
            self.quiet_seconds = 0.0 if moved else self.quiet_seconds + min(now - self._read_at, 2.0)
            self._progress, self._read_at = progress, now

    def note_devices(self, found: Sequence[Device]) -> None:
        for rank in list(self.seen.ranks.values()) if found else ():
            if device := devices.of_rank(found, rank.device, rank.pid):
                self.devices[str(rank.number)] = device.uuid

    def checkpoints(self) -> list[Checkpoint]:
        with self._reading:
            found = ledger.build(list(self.seen.files), self.number, self.seen.step, self.spec.checkpoints)
            return ledger.mark_proven(found, divergence.last_safe(self.seen)[0])

    def outcome(self, now: float) -> Outcome:
        seen = self.seen
        ranks = sorted(seen.stepping, key=lambda rank: rank.number)
        lead = max(ranks, key=lambda rank: rank.last["step"] or 0, default=None)
        hello = next((rank.hello for rank in list(seen.ranks.values()) if rank.hello), {})
        return Outcome(
            seconds=now - self.started,
            last_step=seen.step,
            training_seconds=lead.last["time"] - lead.first["time"] if lead else 0.0,
            first_step=lead.first["step"] if lead else None,
            first_loss=next((r.first.get("loss") for r in ranks if "bad" not in r.first), None),
            learning_rate=ranks[0].values.get("lr") if ranks else None,
            script=hello.get("script"),
            arguments=hello.get("arguments", []),
            options=hello.get("options", {}),
            other_saves=[r["path"] for r in list(seen.files)[-1000:] if r.get("kind") == "companion" and "path" in r],
            has_probe=seen.has_probe_steps,
            applied=sorted(seen.applied),
            workers=seen.workers,
            world_size=seen.world_size,
            devices=dict(self.devices),
            was_warm=bool(seen.ranks) and all(rank.hello.get("is_warm") for rank in list(seen.ranks.values())),
        )
