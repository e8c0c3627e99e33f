"""The notes of earlier attempts: the job's own, or those of the job whose checkpoint it was started from."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ....exporters.protocol import records, wire
from ....exporters.protocol.records import StateNoted
from ...home.paths import write_private
from ...model.attempt import PastAttempt
from ...model.run import Run
from ...store import sources
from ..context import Context

_FILE = "notes.jsonl"  # in an attempt's folder


class Earlier(NamedTuple):
    job_id: int
    number: int
    past: PastAttempt
    notes: list[StateNoted]  # of one run


def store(folder: Path, notes: Sequence[StateNoted]) -> None:
    write_private(folder / _FILE, b"".join(map(wire.to_line, notes)))


def _load(folder: Path, *runs: str | None) -> list[StateNoted]:
    with contextlib.suppress(FileNotFoundError):
        found = records.decoder().feed((folder / _FILE).read_bytes())
        return [note for note in found if isinstance(note, StateNoted) and note.run in runs]
    return []


def of_job(context: Context, job_id: int, attempts: Sequence[PastAttempt], run: str | None) -> list[Earlier]:
    """Oldest first. A process that failed in its first step has named no run."""
    found = (
        Earlier(job_id, number, past, _load(context.home.attempt(job_id, number), run, None))
        for number, past in enumerate(attempts, 1)
        if not past.outcome.facts.is_aborted
    )
    return [each for each in found if each.notes]


def of_other_job(context: Context, job_id: int, run: Run) -> Earlier | None:
    """One that ran the same script, and saved the weights that `run` began with."""
    with context.database.transaction() as session:
        found = sources.attempt_that_saved(session, run.origin or [], job_id)
    if not found:
        return None
    other, number, past, checkpoint = found
    if os.path.basename(run.script) not in [os.path.basename(each.script) for each in past.outcome.runs]:
        return None
    return Earlier(other, number, past, _load(context.home.attempt(other, number), checkpoint.run))
