"""A job's states."""

import pytest

from trainmedic.supervisord.model import lifecycle
from trainmedic.supervisord.model.errors import UserError
from trainmedic.supervisord.model.lifecycle import JobState


def test_only_a_waiting_job_can_start_and_only_a_running_one_can_end():
    for state in JobState:
        for event, allowed in (("start", ("queued", "restarting")), ("succeed", ("running",)), ("fail", ("running",))):
            if state in allowed:
                assert lifecycle.after(state, event) != state
            else:
                with pytest.raises(UserError):
                    lifecycle.after(state, event)
