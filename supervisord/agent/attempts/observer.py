"""One running attempt, as this agent follows it. All of it can be rebuilt from the spool and the database."""

import itertools
import logging
import socket
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ....exporters.devices import reporter, selection
from ....exporters.protocol import layout
from ....exporters.protocol.devices import Device
from ....exporters.protocol.records import Record
from ....exporters.protocol.runs import EVERY_RUN, Proof
from ...executors.base import Executor
from ...model.attempt import Outcome
from ...model.cause import Cause
from ...model.checkpoint import Checkpoint
from ...model.job import JobSpec
from ...model.plan import Plan
from ...observe import divergence, saved_files
from ...observe.observation import Observation
from ...observe.stall_clock import StallClock
from ...runner import processes
from ...spool.nodes import Nodes
from ...spool.reader import Spool
from ...store.tables import Job
from ...text.formats import Text
from . import history

_log = logging.getLogger(__name__)
_MOST_PATHS = 5000


class Following:
    def __init__(self, job: Job, folder: Path, executor: Executor) -> None:
        attempt = job.attempts[-1]
        self.job_id, self.number, self.started = job.id, attempt.number, attempt.started or time.time()
        self.spec, self.plan = JobSpec(**job.spec), Plan.from_json(attempt.plan)
        self.previous = Outcome.from_json(job.attempts[-2].outcome) if attempt.number > 1 else None
        self.stop: dict[str, Any] | None = attempt.stop
        self.awaits_recovery = bool(
            self.previous and self.previous.category not in (None, Cause.SUCCESS) and not attempt.recovered
        )
        self.folder, self.executor, self.seen = folder, executor, Observation(history.command_of(folder.parent, job))
        self.nodes = Nodes([Spool(path) for path in executor.spools(folder)])
        self.has_begun = self.spec.is_local  # elsewhere, a committed attempt may wait for its nodes
        self._marker = f"{job.key}-{attempt.number}"
        self.reported: set[str] = set()
        self.is_concluding = self.is_warming = self.is_proven = False
        self.devices: dict[str, str] = {}  # rank -> UUID, remembered because a dead rank holds none
        if len(self.plan.gpus) == 1:
            self.devices["0"] = self.plan.gpus[0]
        self.next_runner_check = self.next_findings = self.next_spy = 0.0
        self.blind_since: float | None = None
        self.has_checked_sharing = not self.spec.hosts
        self.clock = StallClock()
        self.device_of_rank: dict[int, Device] = {}
        self.devices_by_host: dict[str, Sequence[Device]] = {}
        self._reading = threading.RLock()

    @property
    def waits_for(self) -> Text:
        return Text() if self.has_begun or self.is_concluding else self.executor.blind or self.executor.waits_for

    @property
    def refusal(self) -> dict[str, Any] | None:
        """How an attempt ends that could not be set up."""
        return {"code": 127, "error": self.stop["error"]} if self.stop and "error" in self.stop else None

    def add(self, records: Iterable[Record], node: str = "") -> None:
        with self._reading:
            for record in records:
                try:
                    record["node"] = node
                    self.seen.add(record)
                except (LookupError, TypeError, ValueError):
                    _log.warning("job %s: skipped a malformed record", self.job_id)

    def read(self) -> None:
        has_output = False
        with self._reading:
            for spool in self.nodes.spools:
                if "runner" not in spool.journal:
                    spool.read_journal()
                self.add(spool.records(), spool.host)
                if output := spool.newest_output():
                    has_output = True
                    self.nodes.note_output(spool, output)
                    self.seen.add_output(output.decode(errors="replace"), time.time())
            if not self.executor.blind:  # the work that the others wait for may be where we cannot see
                busy = {rank for rank, device in self.device_of_rank.items() if device.values.get("utilization_ratio")}
                self.clock.note(self.seen, time.monotonic(), has_output, busy)

    def owns(self, pid: int) -> bool:
        return processes.has_variable(pid, layout.MARKER, self._marker)

    def note_devices(self, local: Sequence[Device]) -> None:
        recent = time.time() - 6 * reporter.SECONDS
        elsewhere = {host: found for host, (when, found) in list(self.seen.devices.items()) if when > recent}
        self.devices_by_host = {socket.gethostname(): local} if self.spec.is_local else {**elsewhere}
        self.device_of_rank = {
            rank.number: device
            for rank in list(self.seen.ranks.values())
            if (found := self.devices_by_host.get(rank.hello.get("host", "")))
            and (device := selection.of_rank(found, rank.device, rank.pid))
        }
        self.devices |= {str(rank): device.uuid for rank, device in self.device_of_rank.items()}

    def checkpoints(self) -> list[Checkpoint]:
        with self._reading:
            files, first = list(self.seen.files), self.nodes.spools[0].host
            if self.spec.hosts:  # where each node saves a copy under one name, the first node's stands for all
                theirs = {record.get("path") for record in files if record["node"] == first}
                files = [record for record in files if record["node"] == first or record.get("path") not in theirs]
            found = saved_files.build(files, self.number, self.seen.step, self.spec.checkpoints)
            runs = {run.id: run for run in self.seen.runs.all()}
            marked = []
            for name, of_run in itertools.groupby(found, key=lambda checkpoint: checkpoint.run):
                last, run = self.seen.runs.last_step_of(name or ""), runs.get(name or "")
                safe = divergence.last_safe(self.seen)[0] if self.is_current(name) else last.get("safe") or -1
                own = saved_files.mark_proven(list(of_run), safe)
                if run and run.worse and run.is_ruined:
                    own = saved_files.mark_worse(own, run.worse.since)
                marked += saved_files.mark_poisoned(own, safe, 0.0) if run and run.has_diverged else own
            return marked

    def is_current(self, run: str | None) -> bool:
        """Whether the ranks' newest steps are that run's."""
        return run is None or any(rank.last.get("run") == run for rank in self.seen.stepping)

    @property
    def proof(self) -> Proof | None:
        return self.seen.runs.proofs.get(self.plan.run or EVERY_RUN)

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
            other_saves=[path for path, is_data in list(seen.runs.written.items()) if is_data][-_MOST_PATHS:],
            written=list(seen.runs.written)[:_MOST_PATHS],
            runs=seen.runs.all(),
            has_probe=seen.has_probe_steps,
            applied=sorted(seen.applied),
            workers=seen.workers,
            world_size=seen.world_size,
            devices=dict(self.devices),
            hosts=[spool.host for spool in self.nodes.spools] if not self.spec.is_local else [],
            was_warm=bool(seen.ranks) and all(rank.hello.get("is_warm") for rank in list(seen.ranks.values())),
        )
