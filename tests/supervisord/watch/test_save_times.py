"""When a job saves of our own accord."""

import pytest

from trainmedic.exporters.protocol.checkpoints import FileKind
from trainmedic.exporters.protocol.records import CanSave, Heartbeat, Resource, Saved, Saving
from trainmedic.exporters.protocol.saving import SaveKind
from trainmedic.supervisord.observe.observation import Observation
from trainmedic.supervisord.watch import save_times


@pytest.mark.parametrize(
    ("save", "left", "used", "is_near"),
    [
        (300, 620, 86000, False),
        (300, 610, 86000, True),
        (1, 20, 86000, False),
        (1, 16, 86000, True),
        (300, 30, 30, False),
    ],
)
def test_the_margin_before_a_time_limit_follows_the_measured_save(save, left, used, is_near):
    seen = Observation()
    seen.add(Saving("/a.pt", 5).stamp(0, 1, 1000))
    seen.add(Saved("/a.pt", 5, FileKind.RESUMABLE, 1, 1).stamp(0, 1, 1000 + save))
    assert save_times.is_time_limit_near(seen, left, used) == is_near


def test_saves_come_ever_more_often_as_memory_runs_out():
    seen, saved = Observation(), [0]
    for second in range(0, 1000, 2):
        beat = Heartbeat("a", resident=second << 22, left={Resource.MEMORY: (1000 - second) << 22})
        seen.add(beat.stamp(0, 1, second))
        saved += [second] * save_times.is_memory_nearly_gone(seen, second - saved[-1])
    assert (saved[1] > 800, saved[-1] > 990, len(saved) < 9) == (True, True, True)


def test_memory_that_spares_take_for_a_while_is_no_leak():
    seen = Observation()
    for second in range(0, 300, 2):
        left = (20 << 30) - min(second, 40) * (50 << 20)
        seen.add(Heartbeat("a", resident=min(second, 60) << 21, left={Resource.MEMORY: left}).stamp(0, 1, second))
    assert seen.shortages == {}


def test_no_save_begins_that_the_memory_would_not_hold():
    seen, left_at_saves = Observation(), []
    seen.add(CanSave(SaveKind.RESUMABLE, 300 << 22).stamp(0, 1, 0))
    for second in range(0, 1000, 2):
        beat = Heartbeat("a", resident=second << 22, left={Resource.MEMORY: (1000 - second) << 22})
        seen.add(beat.stamp(0, 1, second))
        left_at_saves += [1000 - second] * save_times.is_memory_nearly_gone(seen, 999)
    assert 300 < min(left_at_saves) < 310
