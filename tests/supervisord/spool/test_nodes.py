"""One verdict from several nodes' spools."""

import pytest

from trainmedic.exporters.protocol import journal, layout, wire
from trainmedic.exporters.protocol.journal import Exit, RunnerStarted
from trainmedic.exporters.protocol.records import Replicated
from trainmedic.supervisord.diagnosis import attempt, catalog
from trainmedic.supervisord.model.attempt import SlurmJob
from trainmedic.supervisord.observe.observation import Observation
from trainmedic.supervisord.spool.nodes import Nodes
from trainmedic.supervisord.spool.reader import Spool

OOM = "[rank8]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"


def node(folder, host, clock, output, code=None, time=None):
    (folder := folder / host).mkdir()
    journal.append(str(folder), RunnerStarted(host=host, clock=clock))
    if time:
        (ending := Exit(code)).time = time
        journal.append(str(folder), ending)
    (folder / layout.segment_name(layout.OUTPUT, 0)).write_text(output)
    (folder / layout.segment_name(layout.EVENTS, 0)).write_bytes(wire.to_line(Replicated(2).stamp(0, 1, 10)))
    return Spool(folder)


def verdict(nodes, slurm=None, printed=None):
    nodes.read_journals()
    logs = nodes.logs(catalog.needles(catalog.built_in()), printed or {})
    return attempt.diagnose(logs, nodes.ending(slurm), Observation())


def test_the_node_that_failed_first_is_blamed_although_its_clock_is_ahead(tmp_path):
    later = "E0101 09:00:05.000000 1 x.py:1] failed\n[rank0]: RuntimeError: CUDA error: misaligned address\n"
    first = node(tmp_path, "b", -3600, f"E0101 10:00:00.000000 1 x.py:1] failed\n{OOM}", code=1, time=3700)
    found = verdict(Nodes([node(tmp_path, "a", 0, later, code=1, time=105), first]))
    assert (found.category, found.evidence[0].file) == ("gpu_oom", "b")
    assert [(record.time, record.node) for batch in first.records() for record in batch] == [(-3590, "b")]


def test_the_others_are_stopped_and_what_they_print_after_that_is_no_cause(tmp_path):
    nodes = Nodes([node(tmp_path, "a", 0, "step 1\n"), node(tmp_path, "b", 0, "", code=3, time=1)])
    nodes.read_journals()
    assert [bool(nodes.reason_to_stop(now)) for now in (0, 1, 3)] == [False, False, True]
    printed = nodes.reason_to_stop(3).printed
    (tmp_path / "a" / layout.segment_name(layout.OUTPUT, 0)).write_text(f"step 1\n{OOM}")
    journal.append(str(tmp_path / "a"), Exit(1, stopped=True))
    assert verdict(nodes, printed=printed).category == "unknown"


@pytest.mark.parametrize(
    ("state", "code", "category"),
    [
        ("OUT_OF_MEMORY", -9, "host_oom"),
        ("OUT_OF_MEMORY", 0, "success"),
        ("TIMEOUT", 0, "preempted"),
        ("UNKNOWN", 0, "success"),
    ],
)
def test_slurms_state_explains_the_end(tmp_path, state, code, category):
    assert verdict(Nodes([node(tmp_path, "a", 0, "", code=code, time=1)]), SlurmJob(state=state)).category == category
