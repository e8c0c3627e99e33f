"""What one rank's records add up to."""

import math
from dataclasses import dataclass, field
from typing import Any

from .series import Climb, Samples, Times

Record = dict[str, Any]
_PEAK_SECONDS, _PEAK_BUCKETS = 10, 7  # a maximum over the last 60 to 70 seconds
_LASTING = (
    *("loss", "lr", "seconds", "grad_norm", "local_grad_norm", "layers", "allocated", "reserved"),
    *("loss_scale", "skipped_steps", "nonfinite_steps"),
)


@dataclass
class Rank:
    number: int
    pid: int | None  # None for the stand-in that progress lines feed
    since: float
    hello: Record = field(default_factory=dict)
    device: Record = field(default_factory=dict)
    exit: Record | None = None
    skipped_resume: bool = False  # it began to train without reading its checkpoint
    first: Record = field(default_factory=dict)  # step records
    last: Record = field(default_factory=dict)
    last_calm: Record = field(default_factory=dict)
    last_finite: Record = field(default_factory=dict)
    values: Record = field(default_factory=dict)  # the newest of each, as some come only on sampled steps
    times: Times = field(default_factory=Times)
    climb: Climb = field(default_factory=Climb)
    own_norms: Samples = field(default_factory=Samples)
    weights: Samples = field(default_factory=Samples)
    epochs: list[Record] = field(default_factory=list)
    first_bad_loss: Record | None = None
    _waited: float = 0.0
    _spent: float = 0.0
    _peaks: dict[int, dict[str, float]] = field(default_factory=dict)

    def for_next_run(self, time: float) -> "Rank":
        """The same process, with none of the last model's history."""
        return Rank(self.number, self.pid, time, self.hello, self.device, self.exit, times=self.times)

    def add_step(self, record: Record) -> None:
        self.first, self.last = self.first or record, record
        if "excursion" not in record:
            self.last_calm = record
        if "bad" not in record:
            self.last_finite = record
        elif not self.first_bad_loss and not math.isfinite(record.get("loss", 0)):
            self.first_bad_loss = record
        self.times.add(record)
        self.climb.add(record)
        if "local_grad_norm" in record and "skipped" not in record:
            self.own_norms.add(record["step"], record["local_grad_norm"], most=24)
        if "weights" in record:
            self.weights.add(record["step"], record["weights"])
        for name in _LASTING:
            if name in record:
                self.note(name, record[name], record["time"])
        if "data_seconds" in record or ("seconds" in record and self._waited):
            self._waited = 0.9 * self._waited + record.get("data_seconds", 0.0)
            self._spent = 0.9 * self._spent + record["seconds"]
            self.values["data_wait"] = min(self._waited / self._spent, 1.0)
        if record.get("type") == "step":
            self.values.setdefault("skipped_steps", 0)
            self.values.setdefault("nonfinite_steps", 0)

    def note(self, name: str, value: Any, time: float) -> None:
        self.values[name] = value
        if name in ("loss", "grad_norm", "seconds") and not math.isnan(value):
            bucket = int(time // _PEAK_SECONDS)
            if bucket not in self._peaks:
                self._peaks = {**{b: p for b, p in self._peaks.items() if b > bucket - _PEAK_BUCKETS}, bucket: {}}
            self._peaks[bucket][name] = max(value, self._peaks[bucket].get(name, value))

    def peak(self, name: str, now: float) -> float | None:
        oldest = now // _PEAK_SECONDS - _PEAK_BUCKETS
        recent = [peaks[name] for bucket, peaks in list(self._peaks.items()) if bucket > oldest and name in peaks]
        return max(recent) if recent else self.values.get(name)
