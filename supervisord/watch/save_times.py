"""When a running job should save, though nobody has asked."""

from ...exporters.protocol.records import Resource
from ..observe.observation import Observation

_UNMEASURED_SECONDS = 60.0  # of a save
_SLURM_SECONDS = 15.0  # for the order to arrive, and the job to end
_NEAR_SECONDS = 120.0


def step_seconds(seen: Observation) -> float:
    return max((rank.newest.seconds or 0.0 for rank in seen.stepping[:8]), default=0.0)


def _needed(seen: Observation) -> float:
    measured = seen.extra_saves.seconds
    return (_UNMEASURED_SECONDS if measured is None else 2 * measured) + 3 * step_seconds(seen)


def is_time_limit_near(seen: Observation, left: float, used: float) -> bool:
    """However long a save may take, two thirds of an allocation go to training."""
    return left < min(_needed(seen) + _SLURM_SECONDS, (left + used) / 3)


def is_memory_nearly_gone(seen: Observation, unsaved: float) -> bool:
    """The kernel's SIGKILL cannot be caught, so it saves each time that half of the time left has passed."""
    if not (shortage := seen.shortages.get(Resource.MEMORY)):
        return False
    beats = (beat for beat in list(seen.heartbeats.values()) if beat.host == shortage.host and beat.left)
    newest = max(beats, key=lambda beat: beat.time, default=None)
    left = (newest.left or {}).get(Resource.MEMORY, shortage.forecast.left) if newest else shortage.forecast.left
    seconds = (left - seen.extra_saves.size) / shortage.forecast.rate  # the state is copied to the host to be saved
    return 0 < seconds < _NEAR_SECONDS + _needed(seen) and unsaved > max(seconds, 5 * (seen.extra_saves.seconds or 1.0))
