"""What an attempt's records add up to."""

import collections
import math
import re

from ...exporters import progress
from ...exporters.devices.selection import Device
from ...exporters.probe.health.stability import Health
from ...exporters.protocol import runs as protocol
from .network import Network
from .rank import Rank, Record
from .runs import Curve, Point, RunLog
from .series import Supply
from .shell_scripts import Command

_MOST_FILE_RECORDS = 20_000
_MOST_PULSES = 50_000
MOST_RANKS = 65_536
_BAR = re.compile(r"\| +(\d{1,12})/(\d{1,12}) \[")


class Observation:
    def __init__(self, command: Command | None = None) -> None:
        self.runs = RunLog(command or Command())
        self.ranks: dict[int, Rank] = {}
        self.files: collections.deque[Record] = collections.deque(maxlen=_MOST_FILE_RECORDS)
        self.faults: dict[str, str] = {}
        self.applied: set[str] = set()
        self.workers = 0
        self.bar_total: int | None = None  # of a progress bar that keeps up with the steps
        self.built_rate: float | None = None  # what the optimizer was constructed with
        self.exits: list[Record] = []  # in the order in which they happened
        self.has_probe_steps = self.has_too_many_ranks = False
        self.saves = self.batches = self.reports = 0  # counts that show that something has happened
        self.now = 0.0  # the time of the newest pulse or report
        self.pulses: dict[tuple[str, int], Record] = {}  # the newest, by host and pid
        self.vitals: dict[str, Record] = {}  # the runner's newest report, by host
        self.devices: dict[str, tuple[float, list[Device]]] = {}  # of a cluster's nodes, with the time of the reading
        self.joining: dict[str, dict[tuple[str, int], Record]] = {}  # those in a rendezvous of ranks, or of nodes
        self.replicated_over: set[int] = set()  # the sizes of DDP's groups
        self.network = Network()
        self.shortages: dict[str, tuple[int, str, tuple[float, float, float]]] = {}  # resource -> rank, host, forecast
        self._supplies: dict[tuple[str, object], tuple[object, Supply]] = {}
        self._joined: set[str] = set()
        self._greeted: dict[tuple[str, int], int] = {}  # host and pid -> rank
        self._printed = Health()
        self._printed_loss = 0.0
        self._partial_line = ""
        self._curve = Curve()  # of rank 0, where no run is known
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
        if kind == "step" and record.get("rank") is not None:
            if "run" in record:
                self.runs.add_step(record)
            if rank := self._rank(record):
                self._add_to_rank(rank, record)
        elif kind == "pulse":
            self._add_pulse(record)
        elif kind == "vitals":
            self.vitals[record["host"]], self.now = record, record["time"]
            self.reports += 1
        elif kind == "devices":
            self.devices[record["node"]] = record["time"], [Device.from_json(row) for row in record["devices"]]
        elif kind in ("saving", "saved", "renamed", "removed"):
            self.files.append(record)
            self.saves += 1
        elif kind in protocol.KINDS:
            self.runs.add(record)
        elif kind == "joining" and record["what"] not in self._joined:
            self.joining.setdefault(record["what"], {})[record["host"], record["pid"]] = record
        elif kind == "joined":
            self.joining.pop(record["what"], None)
            self._joined.add(record["what"])
        elif kind == "replicated":
            self.replicated_over.add(record["over"])
        elif kind == "sockets":
            self.network.add_unused(record["host"], record["adapters"])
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

    def _add_pulse(self, record: Record) -> None:
        key = record["host"], record["pid"]
        before = self.pulses.get(key, {})
        is_spied = "cpu" not in record
        self.pulses[key] = {**before, **record, "time": self.now, "is_spied": True} if is_spied else record
        if len(self.pulses) > _MOST_PULSES:  # workers come and go
            self.pulses = {key: pulse for key, pulse in self.pulses.items() if pulse["time"] > self.now - 60}
        if is_spied:
            return
        self.now = record["time"]
        self.batches += record.get("batches", 0) != before.get("batches", 0)
        for resource, left in record.get("left", {}).items():
            # The ranks of a host share all but their descriptors, so one of them speaks for it.
            owner = key if resource == "files" else (record["host"], resource == "disk" and record["rank"])
            speaker, supply = self._supplies.setdefault((resource, owner), (key, Supply()))
            if speaker == key and resource not in self.shortages:
                # Memory also goes to other programs, which mostly stop taking it within a minute.
                is_ours = resource != "memory" or record["resident"] > before.get("resident", math.inf) + (2 << 20)
                supply.add(record["time"], left, *(() if is_ours else (120,)))
                if supply.forecast:
                    self.shortages[resource] = record["rank"], record["host"], supply.forecast

    def usage(self) -> dict[tuple[str, int], tuple[float, float]]:
        """CPU seconds and bytes moved so far, by host and pid."""
        # Ranks that srun starts are not the runner's descendants.
        alone = {key: (p["cpu"], p["io"]) for key, p in self.pulses.items() if "cpu" in p}
        reports = self.vitals.items()
        return alone | {
            (host, int(pid)): row[:2] for host, report in reports for pid, row in report["processes"].items()
        }

    def _rank(self, record: Record) -> Rank | None:
        """A later process takes a rank over, as after the launcher's own restart."""
        number, pid = record["rank"], record["pid"]
        known = self.ranks.get(number)
        if known and known.pid == pid:
            return known
        if not 0 <= number < MOST_RANKS:
            self.has_too_many_ranks = True
            return None
        if known and known.pid is not None:
            if record["time"] < max(known.since, known.last.get("time", 0)):
                return None
            self.exits = [exit for exit in self.exits if exit["rank"] != number]
        if record["type"] == "hello":  # a process that learns its rank late gives up the one it assumed
            assumed = self.ranks.get(self._greeted.get((record["host"], pid), -1))
            if assumed and (assumed.pid, assumed.hello.get("host")) == (pid, record["host"]):
                del self.ranks[assumed.number]
        self.ranks[number] = Rank(number, pid, record["time"])
        return self.ranks[number]

    def _add_to_rank(self, rank: Rank, record: Record) -> None:
        if record["type"] == "step":
            if not self.has_probe_steps:  # what progress lines said before the probe spoke is void
                self.ranks = {n: r for n, r in self.ranks.items() if r.pid is not None}
                for other in self.ranks.values():
                    other.first, other.last, other.values = {}, {}, {}
            self.has_probe_steps = True
            if rank.last and rank.last.get("run") != record.get("run"):
                rank = self.ranks[rank.number] = rank.for_next_run(record["time"])
            rank.add_step(record)
            self._add_to_curve(rank)
            if rank.exit and record["time"] > rank.exit["time"]:  # the script caught its own sys.exit
                self.exits, rank.exit = [exit for exit in self.exits if exit is not rank.exit], None
            if "grad_shard" in record:
                self._add_shard(record)
        elif record["type"] == "exit" and not (rank.exit and rank.exit.get("error")):
            if rank.exit:
                self.exits = [exit for exit in self.exits if exit is not rank.exit]
            self.exits.append(record)
            rank.exit = record
        elif record["type"] == "hello":
            rank.hello = record
            self._greeted[record["host"], record["pid"]] = rank.number
        elif record["type"] == "unread":
            rank.skipped_resume = True
        elif record["type"] == "device":
            rank.device = record
        elif record["type"] == "epoch":
            rank.epochs.append(record)

    def _add_to_curve(self, rank: Rank) -> None:
        if rank.number == 0 and "run" not in rank.last:
            self._curve.add(rank.last)

    def curves(self) -> dict[str | None, list[Point]]:
        """Rank 0's history, by run."""
        return self.runs.curves() or {None: self._curve.points()}

    def curve(self) -> list[Point]:
        return list(self.curves().values())[-1]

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

    def _parse(self, line: str) -> progress.Progress | None:
        """Trainer prints a NaN loss as 0. A real loss does not get there in one jump."""
        numbers = progress.parse(line)
        if numbers and numbers.loss == 0 and self._printed_loss > 0.05 and "'loss':" in line and not numbers.grad_norm:
            return numbers._replace(loss=math.nan, grad_norm=None)
        if numbers and numbers.loss:
            self._printed_loss = numbers.loss
        return numbers

    def add_output(self, text: str, time: float) -> None:
        """Without a probe, progress lines stand in for rank 0."""
        self.network.add_output(text)
        for done, total in _BAR.findall(text[-500:])[-1:]:
            if int(done) > 10 and abs(int(done) - (self.step or 0)) <= int(done) // 10 and "poch" not in text[-500:]:
                self.bar_total = int(total)
        if self.has_probe_steps:
            return
        *lines, rest = re.split(r"[\r\n]", self._partial_line + text)
        self._partial_line = rest[-2000:]
        for numbers in filter(None, (self._parse(line[-2000:]) for line in lines)):
            rank = self.ranks.setdefault(0, Rank(0, None, time))
            if numbers.step is not None and numbers.step == rank.last.get("step") and numbers.loss is None:
                continue
            if numbers.step is None or numbers.step != rank.last.get("step"):
                self._printed.add(numbers.step or 0, time, numbers.loss, numbers.grad_norm, skipped=False)
            values = {"loss": numbers.loss, "grad_norm": numbers.grad_norm, "lr": numbers.learning_rate}
            known = {name: value for name, value in values.items() if value is not None}
            rank.add_step({"step": numbers.step, "time": time, **known, **self._printed.report()})
            self._add_to_curve(rank)
