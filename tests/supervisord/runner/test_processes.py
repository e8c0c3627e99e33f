"""What the runner knows of processes and of the machine."""

import json
import os

import pytest

from support.harness import until
from trainmedic.exporters.protocol import journal, layout
from trainmedic.exporters.protocol.orders import Launch, ProbeSettings
from trainmedic.supervisord.executors import runtime
from trainmedic.supervisord.runner import control, oom, processes


@pytest.mark.skipif(not os.path.exists("/sys/fs/cgroup/memory"), reason="no version 1 memory cgroup")
def test_the_cgroups_counter_is_read():
    assert oom.kill_count() >= 0


def test_a_process_with_a_reused_pid_is_not_signalled():
    me = processes.look_up(os.getpid())
    processes.send(me.pid, me.started + 1, 9)
    assert processes.is_alive(me.pid, me.started)
    assert not processes.is_alive(me.pid, me.started + 1)


def test_after_a_reboot_the_runner_reports_it_and_starts_nothing(tmp_path):
    runtime.prepare(tmp_path, Launch(["touch", str(tmp_path / "started")]), ProbeSettings("", ""), {})
    (tmp_path / layout.JOURNAL).write_text(json.dumps({"type": "runner", "boot": "an earlier one", "pid": 1}))
    runtime.release(tmp_path)
    control.ensure_runner(str(tmp_path))
    assert until(lambda: journal.read(str(tmp_path)).exit).lost == "reboot"
    assert not (tmp_path / "started").exists()
