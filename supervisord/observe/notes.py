"""The notes on an attempt's steps that a later attempt may be compared with."""

import collections

from ...exporters.protocol.notes import STEPS
from ...exporters.protocol.records import Saved, StateNoted, Step

MOST_RANKS = 256
_MOST_RUNS = 24
_SAVES_OF_RANK_0, _SAVES_OF_OTHERS = 64, 4


class _OfRank:
    def __init__(self, saves: int) -> None:
        self.first: list[StateNoted] = []
        self.recent: collections.deque[Step] = collections.deque(maxlen=3 * STEPS)
        self._later: dict[tuple[int, bool], StateNoted] = {}
        self._most = saves * (2 * STEPS + 1)

    def add(self, note: StateNoted) -> None:
        if len(self.first) < STEPS and not note.is_save:
            self.first.append(note)
        self._keep(note)

    def add_step(self, step: Step) -> None:
        """Only the rank that saves takes notes after a save. Of the others, the losses and rates are known."""
        if step.step and (step.step, False) not in self._later:
            norm = step.grad_shard if step.grad_norm is None else step.grad_norm
            note = StateNoted(step.step, step.run, loss=step.loss, grad_norm=norm, lr=step.lr, skipped=step.skipped)
            self._keep(note.stamp(step.rank, step.pid, step.time))

    def _keep(self, note: StateNoted) -> None:
        self._later[note.step, note.is_save] = note
        if len(self._later) > self._most:
            del self._later[min(self._later)]

    def all(self) -> list[StateNoted]:
        notes = self._later | {(note.step, False): note for note in self.first}
        return [notes[key] for key in sorted(notes)]


class NoteLog:
    def __init__(self) -> None:
        self.count = 0
        self._runs: dict[str | None, dict[int, _OfRank]] = {}
        self._near_a_save: dict[tuple[str | None, int], None] = {}

    def _of(self, run: str | None, rank: int | None) -> _OfRank | None:
        if (rank or 0) >= MOST_RANKS:
            return None
        ranks = self._runs.setdefault(run, {})
        if len(self._runs) > _MOST_RUNS:
            del self._runs[next(iter(self._runs))]
        return ranks.get(rank or 0) or ranks.setdefault(
            rank or 0, _OfRank(_SAVES_OF_OTHERS if rank else _SAVES_OF_RANK_0)
        )

    def add(self, note: StateNoted) -> None:
        self.count += 1
        if own := self._of(note.run, note.rank):
            own.add(note)

    def add_save(self, saved: Saved) -> None:
        if (saved.run, saved.step + STEPS) in self._near_a_save:
            return
        steps = range(saved.step - STEPS + 1, saved.step + STEPS + 1)
        self._near_a_save |= dict.fromkeys((saved.run, step) for step in steps)
        while len(self._near_a_save) > _SAVES_OF_RANK_0 * len(steps):
            del self._near_a_save[next(iter(self._near_a_save))]
        for own in self._runs.get(saved.run, {}).values():
            for step in (step for step in own.recent if step.step in steps):
                own.add_step(step)

    def add_step(self, step: Step) -> None:
        if own := self._runs.get(step.run, {}).get(step.rank or 0):
            own.recent.append(step)
            if (step.run, step.step) in self._near_a_save:
                own.add_step(step)

    def first(self, run: str | None) -> dict[int, list[StateNoted]]:
        """The run's first steps in this attempt, by rank."""
        return {rank: list(own.first) for rank, own in list(self._runs.get(run, {}).items()) if own.first}

    def of_rank(self, run: str | None, rank: int) -> list[StateNoted]:
        return own.all() if (own := self._runs.get(run, {}).get(rank)) else []

    def all(self) -> list[StateNoted]:
        return [note for ranks in self._runs.values() for own in ranks.values() for note in own.all()]
