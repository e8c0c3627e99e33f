"""What the runner's evidence adds to a log."""

import pytest

from trainmedic.exporters.protocol.journal import Exit, Lost
from trainmedic.supervisord.diagnosis.attempt import diagnose
from trainmedic.supervisord.model.attempt import Ending
from trainmedic.supervisord.model.verdict import Facts, Source
from trainmedic.supervisord.observe.observation import Observation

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
    got = diagnose([KILLED], Ending(Exit(1, **ending)), Observation())
    assert (got.category, got.confidence, got.rank) == (category, confidence, 1)


def test_a_lost_status_is_not_taken_for_success():
    got = diagnose([Source("output", [(1, "step 1 loss 2")])], Ending(Exit(None, lost=Lost.RUNNER)), Observation())
    assert (got.category, got.facts) == ("unknown", Facts(status_lost=True))
