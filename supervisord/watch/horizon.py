"""How far a job has to go, where it shows."""

from trainmedic.supervisord.recovery import knobs
from trainmedic.supervisord.watch.observation import Observation
from trainmedic.supervisord.watch.rhythm import Rhythm

_STEPS = (
    *("max_steps", "steps", "num_steps", "total_steps", "train_steps", "max_train_steps", "num_train_steps"),
    *("max_iters", "max_iter", "train_iters", "iters", "iterations", "num_iters", "max_update"),
)


def of(seen: Observation, rhythm: Rhythm) -> tuple[int | None, float | None]:
    """Its steps in all, and the seconds that are left: from its settings, or from a progress bar that counts steps."""
    step, rank = seen.step, next(iter(seen.stepping), None)
    if step is None or not rank:
        return None, None
    words = [*(f"{name}={value}" for name, value in rank.hello.get("options", {}).items())]
    given, total = rank.hello.get("arguments", ()), seen.bar_total
    if (found := knobs.find_in_words(given, _STEPS) or knobs.find_in_words(words, _STEPS)) and found[0].value > 0:
        total = int(found[0].value)
    pace = rhythm.usual_step(seen)
    return (total, pace and (total - step) * pace) if total and total >= step else (None, None)
