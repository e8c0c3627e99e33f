"""What an attempt's records add up to."""

import collections
import math
import re
from dataclasses import dataclass, field
from typing import Any

from trainmedic.exporters import progress
from trainmedic.exporters.probe.health import Health

Record = dict[str, Any]
_MOST_FILE_RECORDS = 20_000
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
    _waited: float = 0.0
    _spent: float = 0.0
    _peaks: dict[int, dict[str, float]] = field(default_factory=dict)

    def add_step(self, record: Record) -> None:
        self.first, self.last = self.first or record, record
        if "excursion" not in record:
            self.last_calm = record
        if "bad" not in record:
            self.last_finite = record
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


class Observation:
    def __init__(self) -> None:
        self.ranks: dict[int, Rank] = {}
        self.files: collections.deque[Record] = collections.deque(maxlen=_MOST_FILE_RECORDS)
        self.faults: dict[str, str] = {}
        self.applied: set[str] = set()
        self.workers = 0
        self.built_rate: float | None = None  # what the optimizer was constructed with
        self.exits: list[Record] = []  # in the order in which they happened
        self.has_probe_steps = False
        self._printed = Health()
        self._partial_line = ""
        self._curve: list[tuple[int, float | None, float | None]] = []
        self._shards: dict[int, dict[int, float]] = {}

    @property
    def stepping(self) -> list[Rank]:
        return [rank for rank in list(self.ranks.values()) if rank.last]

    @property
    def step(self) -> int | None:
        return max((rank.last["step"] for rank in self.stepping if rank.last["step"] is not None), default=None)

    @property
    def world_size(self) -> int:
        return max([len(self.ranks), *(rank.hello.get("world_size", 0) for rank in list(self.ranks.values()))])

    def add(self, record: Record) -> None:
        kind = record.get("type")
        if kind in ("saving", "saved", "renamed"):
            self.files.append(record)
        elif kind == "fault":
            self.faults.setdefault(record["part"], record["error"])
        elif kind == "applied":
            self.applied.add(record["setting"])
        elif kind == "optimizer":
            self.built_rate = record["lr"]
        elif kind == "loader":
            self.workers = max(self.workers, record["workers"])
        elif record.get("rank") is not None and (rank := self._rank(record)):
            self._add_to_rank(rank, record)

    def _rank(self, record: Record) -> Rank | None:
        """A later process takes a rank over, as after the launcher's own restart."""
        number, pid = record["rank"], record["pid"]
        known = self.ranks.get(number)
        if known and known.pid == pid:
            return known
        if known and known.pid is not None:
            if record["time"] < max(known.since, known.last.get("time", 0)):
                return None
            self.exits = [exit for exit in self.exits if exit["rank"] != number]
        if record["type"] == "hello":  # a process that learns its rank late gives up the one it assumed
            self.ranks = {n: r for n, r in self.ranks.items() if (r.pid, r.hello.get("host")) != (pid, record["host"])}
        self.ranks[number] = Rank(number, pid, record["time"])
        return self.ranks[number]

    def _add_to_rank(self, rank: Rank, record: Record) -> None:
        if record["type"] == "step":
            if not self.has_probe_steps:  # what progress lines said before the probe spoke is void
                self.ranks = {n: r for n, r in self.ranks.items() if r.pid is not None}
                for other in self.ranks.values():
                    other.first, other.last, other.values = {}, {}, {}
            self.has_probe_steps = True
            rank.add_step(record)
            self._add_to_curve(rank)
            if rank.exit and record["time"] > rank.exit["time"]:  # the script caught its own sys.exit
                self.exits, rank.exit = [exit for exit in self.exits if exit is not rank.exit], None
            if "grad_shard" in record:
                self._add_shard(record)
        elif record["type"] == "exit" and not (rank.exit and rank.exit.get("error")):
            self.exits = [exit for exit in self.exits if exit is not rank.exit] + [record]
            rank.exit = record
        elif record["type"] == "hello":
            rank.hello = record
        elif record["type"] == "unread":
            rank.skipped_resume = True
        elif record["type"] == "device":
            rank.device = record

    def _add_to_curve(self, rank: Rank) -> None:
        """Rank 0's history, ever thinner with age. It ends a few steps into a run of NaNs."""
        last = rank.last
        if rank.number == 0 and last["step"] is not None and last.get("bad", 0) < 5:
            if len(self._curve) >= 600:
                del self._curve[1:400:2]
            self._curve.append((last["step"], last.get("loss"), last.get("grad_norm")))

    def curve(self) -> list[tuple[int, float | None, float | None]]:
        return sorted(self._curve, key=lambda point: point[0])

    def _add_shard(self, record: Record) -> None:
        """Sharded ranks each know a part of the norm. It exists once all of them have reported that step."""
        parts = self._shards.setdefault(record["step"], {})
        parts[record["rank"]] = record["grad_shard"]
        if len(parts) >= self.ranks[record["rank"]].hello.get("world_size", math.inf):
            norm = math.hypot(*self._shards.pop(record["step"]).values())
            for rank in self.ranks.values():
                rank.note("grad_norm", norm, record["time"])
        elif len(self._shards) > 4096:
            del self._shards[next(iter(self._shards))]

    def add_output(self, text: str, time: float) -> None:
        """Without a probe, progress lines stand in for rank 0."""
        if self.has_probe_steps:
            return
        *lines, rest = re.split(r"[\r\n]", self._partial_line + text)
        self._partial_line = rest[-2000:]
        for numbers in filter(None, (progress.parse(line[-2000:]) for line in lines)):
            rank = self.ranks.setdefault(0, Rank(0, None, time))
            if numbers.step is not None and numbers.step == rank.last.get("step") and numbers.loss is None:
                continue
            if numbers.step is None or numbers.step != rank.last.get("step"):
                self._printed.add(numbers.step or 0, time, numbers.loss, numbers.grad_norm, skipped=False)
            values = {"loss": numbers.loss, "grad_norm": numbers.grad_norm, "lr": numbers.learning_rate}
            known = {name: value for name, value in values.items() if value is not None}
            rank.add_step({"step": numbers.step, "time": time, **known, **self._printed.report()})
            self._add_to_curve(rank)
