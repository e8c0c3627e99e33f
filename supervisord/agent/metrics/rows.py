"""Joining jobs, ranks, devices and the host into the rows of the metrics page."""

import collections
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import or_, select
from sqlalchemy.orm import selectinload

from ....exporters import host
from ....exporters.devices import ascend, nvml, selection
from ....exporters.metrics import Row
from ....exporters.protocol.devices import Device
from ....exporters.readings import Reading
from ...api import job_views
from ...model.cause import Cause
from ...model.lifecycle import JobState
from ...observe.rank import Rank
from ...store.tables import PENDING, REFUSED, Job
from ...text.formats import Text
from ..attempts import history
from ..attempts.observer import Following
from ..context import Context
from ..notify.outbox import Outbox

_FROM_PROBE = {
    "rank_loss": "loss",
    "rank_learning_rate": "lr",
    "rank_step_duration_seconds": "seconds",
    "rank_data_wait_ratio": "data_wait",
    "rank_grad_norm": "grad_norm",
    "rank_local_grad_norm": "local_grad_norm",
    "rank_loss_scale": "loss_scale",
    "rank_skipped_steps_total": "skipped_steps",
    "rank_nonfinite_steps_total": "nonfinite_steps",
    "rank_torch_allocated_bytes": "allocated",
    "rank_torch_reserved_bytes": "reserved",
}
_PEAKS = {"rank_loss_max": "loss", "rank_grad_norm_max": "grad_norm", "rank_step_duration_max_seconds": "seconds"}
_FROM_DEVICE = ("utilization_ratio", "memory_used_bytes", "temperature_celsius", "power_watts")


class Telemetry:
    def __init__(self, context: Context, outbox: Outbox, following: dict[int, Following]) -> None:
        self._context, self._outbox, self._following = context, outbox, following
        self._host = socket.gethostname()
        self._vendors = [Reading("nvml", nvml.Reader()), Reading("ascend", ascend.read, stall_seconds=25)]
        self._memory = Reading("memory", host.memory)
        self._processes = Reading("processes", lambda: host.processes(self._pids()))
        self._disks = Reading(
            "disks", lambda: host.disks(_checkpoint_folder(f) for f in list(following.values()) if not f.spec.hosts)
        )
        self._readings: list[Reading[Any]] = [*self._vendors, self._memory, self._processes, self._disks]

    def start(self) -> None:
        # The first job's devices are counted at once, but a driver that hangs must not keep the agent from starting.
        for vendor in self._vendors:
            first = threading.Thread(target=vendor.refresh, daemon=True)
            first.start()
            first.join(3)
        for reading in self._readings:
            is_quick = reading.applies and reading.name in ("nvml", "processes", "disks")
            self._context.every(2 if is_quick else 10, reading.refresh)
        self._context.every(60, self._jobs)

    def devices(self) -> list[Device]:
        return [device for vendor in self._vendors for device in vendor.value or ()]

    def _pids(self) -> dict[int, float]:
        running = [
            following
            for following in list(self._following.values())
            if not following.is_concluding and following.spec.is_local
        ]
        ranks = [rank for following in running for rank in list(following.seen.ranks.values())]
        return {rank.pid: rank.since for rank in ranks if rank.pid and rank.hello.get("host") == self._host}

    def _jobs(self) -> Sequence[Job]:
        """Those that have series: a finished job's go after a grace period, and with them what we held of it."""
        known = list(self._following)
        since = time.time() - self._context.config.keep_finished_seconds
        query = select(Job).where(or_(Job.ended.is_(None), Job.ended > since))
        with self._context.database.transaction() as session:
            jobs = session.scalars(query.options(selectinload(Job.attempts), selectinload(Job.findings))).all()
            for job_id in set(known) - {job.id for job in jobs}:
                self._following.pop(job_id, None)
        return jobs

    def rows(self) -> Iterator[Row]:
        now, here = time.time(), {"host": self._host}
        by_host: dict[str, Sequence[Device]] = {self._host: self.devices()}
        for job in self._jobs():
            labels = {"job_id": str(job.id), "job_name": job.name}
            following = self._following.get(job.id)
            yield from self._job_rows(job, labels, following, now)
            if not following:
                continue
            live = following if job.state == JobState.RUNNING else None
            if live and not live.spec.is_local:
                by_host |= live.devices_by_host
            for rank in list(following.seen.ranks.values()):
                yield from self._rank_rows(rank, labels, live, by_host, now)
        for name, found in by_host.items():
            for device in found:
                yield from _device_rows(device, {"host": name})
        yield here, {f"host_{name}": value for name, value in (self._memory.value or {}).items()}
        for reading in self._readings:
            if reading.applies:
                state = {"reader_up": reading.value is not None, "reader_duration_seconds": reading.seconds}
                yield {**here, "reader": reading.name}, state
        for channel, counts in self._outbox.counts().items():
            yield {"channel": channel}, {"alerts_pending": counts[PENDING], "alerts_failed_total": counts[REFUSED]}

    def _job_rows(self, job: Job, labels: dict[str, str], following: Following | None, now: float) -> Iterator[Row]:
        shown = job_views.state_of(job, following.waits_for if following else Text())
        for state in JobState:
            yield {**labels, "state": state}, {"job_state": state == shown}
        if not job.attempts:
            return
        restarts = collections.defaultdict(list)
        for attempt in job.attempts[:-1]:
            category = (attempt.outcome or {}).get("category")
            restarts[category if category not in (None, Cause.SUCCESS) else "manual"].append(attempt.ended)
        for category, times in restarts.items():
            values = {"job_restarts_total": len(times), "job_last_restart_timestamp_seconds": times[-1]}
            yield {**labels, "category": str(category)}, values
        newest = job.attempts[-1]
        for kind in {finding.kind for finding in job.findings if finding.attempt == newest.number}:
            yield {**labels, "kind": kind}, {"job_finding": 1}
        disk = (self._disks.value or {}).get(_checkpoint_folder(following)) if following else None
        yield (
            labels,
            {
                "job_attempt": newest.number,
                "job_lr_scale_ratio": newest.plan["lr_scale"],
                "job_goodput_ratio": history.goodput(job, following.outcome(now) if following else None, now),
                "job_checkpoint_disk_free_bytes": disk and disk[0],
                "job_checkpoint_disk_total_bytes": disk and disk[1],
            },
        )

    def _rank_rows(
        self, rank: Rank, job: dict[str, str], live: Following | None, by_host: dict[str, Sequence[Device]], now: float
    ) -> Iterator[Row]:
        labels = {**job, "rank": str(rank.number), "host": rank.hello.get("host", self._host)}
        values = {name: rank.values.get(key) for name, key in _FROM_PROBE.items()}
        values |= {name: rank.peak(key, now) for name, key in _PEAKS.items()}
        values |= {"rank_step": rank.last.get("step"), "rank_last_step_timestamp_seconds": rank.last.get("time")}
        found = by_host.get(labels["host"]) if live else None
        process: dict[str, Any] = {}
        if live and live.spec.is_local and labels["host"] == self._host:
            process = (self._processes.value or {}).get(rank.pid or 0, {})
        elif live and (pulse := live.seen.heartbeats.get((labels["host"], rank.pid or 0))):
            process = {"resident_memory_bytes": pulse.get("resident"), "cpu_seconds_total": pulse.get("cpu")}
        yield labels, values | {f"rank_{name}": value for name, value in process.items()}
        for layer, norm in rank.values.get("layers", {}).items():
            yield {**labels, "layer": layer}, {"rank_layer_grad_norm": norm}
        if found and (device := selection.of_rank(found, rank.device, rank.pid)):
            values = {f"rank_gpu_{name}": device.values.get(name) for name in _FROM_DEVICE}
            values["rank_gpu_process_memory_bytes"] = device.processes.get(rank.pid or 0)
            yield {**labels, "gpu": str(device.index)}, values


def _checkpoint_folder(following: Following) -> str:
    files = following.seen.files
    path = files[-1].get("path") or files[-1].get("new") if files else None
    return os.path.dirname(path) if path else following.spec.cwd


def _device_rows(device: Device, here: dict[str, str]) -> Iterator[Row]:
    labels = {**here, "gpu": str(device.index), "uuid": device.uuid}
    yield labels, {f"gpu_{name}": value for name, value in device.values.items()}
    for name, label, parts in (
        ("gpu_throttled", "reason", device.throttled),
        ("gpu_ecc_errors_total", "type", device.ecc_errors),
        ("gpu_xid_errors_total", "xid", device.xids),
        ("gpu_process_memory_bytes", "pid", device.processes),
    ):
        for key, value in parts.items():
            yield {**labels, label: str(key)}, {name: value}
