"""What the runner's evidence adds to a log."""

import os

import pytest

from trainmedic.supervisord.diagnosis.attempt import diagnose
from trainmedic.supervisord.model.verdict import Source
from trainmedic.supervisord.observe.observation import Observation
from trainmedic.supervisord.runner import oom

KILLED = Source("output", [(1, "failed (exitcode: -9) local_rank: 1 (pid: 4242) of binary: python")])


@pytest.mark.parametrize(
    ("ending", "category", "confidence"),
    [
        ({}, "killed", "medium"),
        ({"oom_kills": 1}, "host_oom", "medium"),
        ({"kernel": ["Out of memory: Killed process 4242 (python)"]}, "host_oom", "high"),
        ({"oom_kills": 1, "kernel": ["Out of memory: Killed process 99 (chrome)"]}, "killed", "medium"),
    ],
)
def test_a_sigkill_is_memory_only_if_the_kernel_says_so_of_our_process(ending, category, confidence):
    got = diagnose([KILLED], {"code": 1, **ending}, Observation())
    assert (got.category, got.confidence, got.rank) == (category, confidence, 1)


def test_a_lost_status_is_not_taken_for_success():
    got = diagnose([Source("output", [(1, "step 1 loss 2")])], {"code": None, "lost": "runner"}, Observation())
    assert (got.category, got.facts) == ("unknown", {"status_lost": True})


@pytest.mark.skipif(not os.path.exists("/sys/fs/cgroup/memory"), reason="no version 1 memory cgroup")
def test_the_cgroups_counter_is_read():
    assert oom.kill_count() >= 0
