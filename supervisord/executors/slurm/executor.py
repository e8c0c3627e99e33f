"""Each attempt is one Slurm job. Its runners write their spools to the shared disk."""

import contextlib
import logging
import os
import re
import tempfile
import threading
import time
from pathlib import Path

from ....exporters.protocol import layout, orders, wire
from ...home.paths import write_private
from ...model.attempt import SlurmJob
from ...model.errors import UserError
from ...model.job import JobSpec, Shell
from ...model.plan import Plan
from ...spool.tail import Tail
from ...text.formats import printable
from ...text.language import Text
from ...text.sentences import waiting as say
from .. import runtime
from ..base import Executor, UnreachableError
from . import controller, sbatch

RECORD = "slurm.json"
_ENDED = (
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
)
_NODE_FAILURE = re.compile(r"srun: error: Node failure on (\w[\w.,\[\]-]*)")
_SLOWEST_POLL = 30.0
_DISK_SECONDS = 3.0  # for a node's last words to show on the shared disk
_PATIENCE = 40.0  # for the runners to end the job themselves, before scancel does


def record_of(attempt: Path) -> SlurmJob:
    try:
        return wire.decode(SlurmJob, (attempt / RECORD).read_bytes())
    except FileNotFoundError:
        return SlurmJob()


def _failed_nodes(attempt: Path) -> list[str]:
    """As srun reported them: in Slurm's log, or in the output of a script that calls srun itself."""
    tail = Tail(attempt / layout.node_name(0), layout.OUTPUT)
    tail.catch_up(1 << 16)
    with contextlib.suppress(OSError), open(attempt / "slurm.log", "rb") as log:
        return _NODE_FAILURE.findall(log.read(1 << 20).decode(errors="replace"))[:8]
    return _NODE_FAILURE.findall(tail.read().decode(errors="replace"))[:8]


class Slurm(Executor):
    def __init__(self, spec: JobSpec, shell: Shell) -> None:
        super().__init__(spec, shell)
        self._record = SlurmJob()
        self._hurry = threading.Event()
        self._is_ending = False
        self._stopped_at: float | None = None
        self._ended_at: float | None = None

    def _call(self, *command: str) -> str:
        return controller.call(list(command), self.shell.env, self.spec.cwd, self.shell.umask)

    def check(self) -> list[Text]:
        sbatch.check(self.spec)
        with tempfile.TemporaryDirectory() as folder:
            try:
                self._sbatch(Path(folder), [], "--test-only")
            except UnreachableError as error:
                return [say.SLURM_WILL_TAKE_IT(why=str(error))]
            except UserError as error:
                raise UserError(f"Slurm would not take this job. {error}") from None
        return []

    def _sbatch(self, attempt: Path, excluded: list[str], *more: str) -> str:
        for name, text in sbatch.scripts(self.spec, attempt).items():
            write_private(attempt / name, os.fsencode(text))
        return self._call("sbatch", *sbatch.options(self.spec, attempt, excluded), *more, str(attempt / "job.sbatch"))

    def start(self, attempt: Path, plan: Plan) -> None:
        runtime.release(attempt)
        self._record, self._is_ending, self._stopped_at, self._ended_at = record_of(attempt), False, None, None
        self.waits_for, self.ends_at = say.SUBMITTING_TO_SLURM, None
        threading.Thread(target=self._poll_until_ended, args=(attempt, plan), daemon=True).start()

    def poll(self, attempt: Path, is_ending: bool) -> None:
        if is_ending and not self._is_ending:
            self._is_ending = True
            self._hurry.set()

    def stop(self, attempt: Path) -> None:
        super().stop(attempt)
        if self._stopped_at is None:
            self._stopped_at = time.monotonic()
            self._hurry.set()

    def has_ended(self, attempt: Path, has_exited: bool) -> bool:
        """Only Slurm knows that nothing is left. A node that it has lost gets time to read the orders."""
        if not (state := self._record.state):
            return False
        if not has_exited and (attempt / "claim").exists():
            super().stop(attempt)
            self._ended_at = self._ended_at or time.monotonic()
            return time.monotonic() >= self._ended_at + (_PATIENCE if state == "NODE_FAIL" else _DISK_SECONDS)
        return True

    def slurm_job(self) -> SlurmJob:
        return self._record

    def _keep(self, attempt: Path, record: SlurmJob) -> None:
        write_private(attempt / RECORD, wire.encode(record))
        self._record = record

    def _poll_until_ended(self, attempt: Path, plan: Plan) -> None:
        """Polls come quickly after something has happened, and then ever more slowly."""
        pause, since = 0.5, time.monotonic()
        while not self._record.state:
            try:
                if self._record.tried:
                    self._look(attempt, plan, since)
                else:
                    self._submit(attempt, plan)
            except (UserError, OSError) as error:
                said = printable(str(error))
                self.waits_for = say.SLURM_SILENT(why=said)
                logging.getLogger(__name__).warning("%s", self.waits_for.get("en"))
            since, pause = time.monotonic(), min(1.5 * pause, _SLOWEST_POLL)
            if not self._record.state and self._hurry.wait(pause):
                self._hurry.clear()
                since, pause = time.monotonic(), 0.5

    def _submit(self, attempt: Path, plan: Plan) -> None:
        """A submission whose answer was lost is found by `_look`."""
        if orders.is_ordered_to_stop(str(attempt)):
            return self._keep(attempt, SlurmJob(state="CANCELLED"))
        self._keep(attempt, SlurmJob(tried=True))
        refusal = ""
        # A node that failed is down, or has been repaired. Where too few others exist, the job waits for it.
        for excluded in ([*plan.excluded, *plan.avoided], plan.excluded)[: 1 + bool(plan.avoided)]:
            try:
                number = self._sbatch(attempt, excluded).split()[-1].partition(";")[0]
                return self._keep(attempt, SlurmJob(tried=True, id=number))
            except UnreachableError:
                raise
            except UserError as error:
                refusal = str(error)
        return self._keep(attempt, SlurmJob(tried=True, state="REFUSED", error=refusal))

    def _look(self, attempt: Path, plan: Plan, since: float) -> None:
        number, script = self._record.id, str(attempt / "job.sbatch")
        entries = controller.Controller.of(self.shell.env).entries(self.shell.env, since)
        ours = [entry for entry in entries if entry.id == number or entry.script == script]
        has_run = (attempt / "claim").exists()
        if not ours and not number and not has_run:
            return self._submit(attempt, plan)
        live = [entry for entry in ours if entry.state not in _ENDED]
        if not live:
            state = ours[0].state if ours else self._accounted(number)
            failed = _failed_nodes(attempt) if state == "NODE_FAIL" else []
            return self._keep(
                attempt, SlurmJob(True, number or (ours[0].id if ours else None), state, failed_nodes=failed)
            )
        if not number:
            self._keep(attempt, SlurmJob(tried=True, id=live[0].id))
        self.ends_at = live[0].ends_at
        said = printable(live[0].reason if live[0].reason != "None" else live[0].state.lower())
        self.waits_for = say.SLURM_PENDING(job=live[0].id, why=said)
        if self._stopped_at is not None and (not has_run or time.monotonic() > self._stopped_at + _PATIENCE):
            self._call("scancel", *(entry.id for entry in live))
        return None

    def _accounted(self, number: str | None) -> str:
        """The controller forgets a job five minutes after its end, and not every cluster keeps accounts."""
        with contextlib.suppress(UserError, IndexError):
            if number:
                return self._call("sacct", "-n", "-X", "-P", "-o", "State", "-j", number).split()[0]
        return "UNKNOWN"
