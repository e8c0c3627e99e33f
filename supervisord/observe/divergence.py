"""When the probe's running statistics amount to a divergence."""

from dataclasses import dataclass

from .observation import Observation
from .rank import Rank
from .runs import has_diverged


@dataclass(frozen=True)
class Divergence:
    rank: Rank
    certain: bool  # otherwise it only explains a failure that has no explanation of its own
    bad_step: int | None  # the first that was not finite
    sudden: bool  # with no climb before it


def _of(rank: Rank, certain: bool) -> Divergence:
    last = rank.last
    return Divergence(rank, certain, last.bad_since, last.sudden)


def while_running(seen: Observation) -> Divergence | None:
    found = (rank for rank in seen.stepping if has_diverged(rank.last, bool(rank.last_finite), seen.has_probe_steps))
    return next((_of(rank, certain=True) for rank in found), None)


def at_exit(seen: Observation, failed: bool) -> Divergence | None:
    if not seen.has_probe_steps:
        return None
    if found := while_running(seen):
        return found
    for rank in seen.stepping:
        last = rank.last
        if last.poisoned or (rank.last_finite and last.bad >= (3 if failed else 10)):
            return _of(rank, certain=True)
    if not failed:
        return None
    ran_away = any(rank.last.blown >= 2 and rank.last.climb for rank in seen.stepping)
    for rank in seen.stepping:
        if rank.exit and rank.exit.bad_loss:
            return Divergence(rank, ran_away, (rank.last.step or 0) + 1, not rank.last.climb)
    return next((_of(r, ran_away) for r in seen.stepping if r.last.bad or r.last.climb or r.last.blown), None)


def last_safe(seen: Observation) -> tuple[float, float]:
    """The step and the time up to which every rank's weights were sound."""
    ranks = seen.stepping
    steps = [-1 if rank.last.safe is None else rank.last.safe for rank in ranks]
    times = [rank.last.safe_time or rank.since for rank in ranks]
    # The gradients of a ruined model can be calm.
    steps += [worse.since - 1 for rank in ranks if (worse := rank.last.worse) and worse.is_severe]
    return min(steps, default=-1), min(times, default=0.0) if len(steps) == len(ranks) else 0.0
