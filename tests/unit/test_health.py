"""Dating an instability, and leaving healthy training alone."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainmedic.exporters.probe.health import Health
from trainmedic.supervisord.watch import divergence
from trainmedic.supervisord.watch.observation import Observation


def watch(samples):
    """The observation after (loss, norm[, skipped]) samples, and whether the job would have been stopped."""
    health, seen, stopped = Health(), Observation(), False
    for step, (loss, norm, *skipped) in enumerate(samples, 1):
        health.add(step, step, loss, norm, bool(skipped))
        seen.add({"type": "step", "rank": 0, "pid": 1, "time": step, "step": step, **health.report()})
        stopped = stopped or bool(divergence.while_running(seen))
    return seen, stopped


def calm(count, seed=0, noise=0.2, level=1.0):
    draw = random.Random(seed)
    return [(2 * draw.lognormvariate(0, noise), level * draw.lognormvariate(0, noise)) for _ in range(count)]


@given(st.integers(0, 999), st.integers(20, 300), st.floats(1.05, 5), st.floats(0.01, 0.3))
def test_the_safe_step_is_from_before_the_norm_had_tripled(seed, onset, growth, noise):
    count = math.ceil(math.log(1e6, growth))
    climb = [(loss * growth**i, norm * growth**i) for i, (loss, norm) in enumerate(calm(count, seed + 1, noise))]
    seen, stopped = watch(calm(onset, seed, noise) + climb + [(math.nan, math.nan)] * 5)
    assert stopped
    assert onset - 20 <= divergence.last_safe(seen)[0] <= onset + math.log(3, growth) + 1


@pytest.mark.parametrize(
    "samples",
    [
        calm(2000, noise=1.5),
        [*calm(100), (900, 1e5), *calm(50)],
        [(2, None, "skipped")] * 30 + calm(50),
        [*calm(100), *[(math.nan, None, "skipped")] * 10, *calm(50)],
        [*calm(100), *[(math.nan, 0.0)] * 6, *calm(50)],
        [*calm(100), *[(2.0, math.inf)] * 6, *calm(50)],
        calm(100) + calm(300, level=200),
        [(loss - 50, norm) for loss, norm in calm(100)],
        [(9, 1), *calm(100), *[(3000 * 0.99**i, 300 * 0.99**i) for i in range(800)]],
    ],
    ids=[
        "noisy",
        "spike",
        "fp16 start",
        "skipped NaNs",
        "no labels",
        "cleaned gradients",
        "new phase",
        "negative",
        "new loss",
    ],
)
def test_healthy_training_is_left_alone(samples):
    seen, stopped = watch(samples)
    assert not stopped
    assert divergence.at_exit(seen, failed=True) is None
    assert divergence.last_safe(seen)[0] > len(samples) - 20


def test_a_blow_up_that_stays_finite():
    seen, stopped = watch(calm(50) + [(1e9, 1e7)] * 25)
    assert stopped
    assert 45 <= divergence.last_safe(seen)[0] < 50


@pytest.mark.parametrize(("steps", "is_stopped"), [(5, True), (2000, False)], ids=["wreck", "a value loss grows"])
def test_a_loss_that_leaps_and_stays_is_a_blow_up_and_one_that_grows_slowly_is_not(steps, is_stopped):
    rise = [(2 * 2000 ** (i / steps), 50 ** (i / steps)) for i in range(steps)]
    assert watch([(9, 1), *calm(100), *rise, *[(4000, 50)] * 150])[1] == is_stopped
