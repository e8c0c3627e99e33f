"""One verdict from several nodes' spools."""

import json
import os
import pickle
import subprocess
import sys
import zipfile

import pytest

from trainmedic.exporters.protocol import layout
from trainmedic.supervisord.diagnosis import attempt, catalog
from trainmedic.supervisord.executors import runtime
from trainmedic.supervisord.executors.ssh import connection
from trainmedic.supervisord.observe.observation import Observation
from trainmedic.supervisord.spool.nodes import Nodes
from trainmedic.supervisord.spool.reader import Spool

OOM = "[rank8]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"


def node(folder, host, clock, output, **ending):
    (folder := folder / host).mkdir()
    layout.write_journal(str(folder), "runner", host=host, clock=clock)
    if ending:
        layout.write_journal(str(folder), "exit", **ending)
    (folder / layout.segment_name(layout.OUTPUT, 0)).write_text(output)
    (folder / layout.segment_name(layout.EVENTS, 0)).write_text(json.dumps({"time": 10}) + "\n")
    return Spool(folder)


def verdict(nodes, closing=None, printed=None):
    nodes.read_journals()
    logs = nodes.logs(catalog.needles(catalog.built_in()), printed or {})
    return attempt.diagnose(logs, nodes.ending(closing or {}), Observation())


def test_the_node_that_failed_first_is_blamed_although_its_clock_is_ahead(tmp_path):
    later = "E0101 09:00:05.000000 1 x.py:1] failed\n[rank0]: RuntimeError: CUDA error: misaligned address\n"
    first = node(tmp_path, "b", -3600, f"E0101 10:00:00.000000 1 x.py:1] failed\n{OOM}", code=1, time=3700)
    found = verdict(Nodes([node(tmp_path, "a", 0, later, code=1, time=105), first]))
    assert (found.category, found.evidence[0].file) == ("gpu_oom", "b")
    assert list(first.records()) == [{"time": -3590}]


def test_the_others_are_stopped_and_what_they_print_after_that_is_no_cause(tmp_path):
    nodes = Nodes([node(tmp_path, "a", 0, "step 1\n"), node(tmp_path, "b", 0, "", code=3, time=1)])
    nodes.read_journals()
    assert [bool(nodes.reason_to_stop(now)) for now in (0, 1, 3)] == [False, False, True]
    printed = nodes.reason_to_stop(3)["printed"]
    (tmp_path / "a" / layout.segment_name(layout.OUTPUT, 0)).write_text(f"step 1\n{OOM}")
    layout.write_journal(str(tmp_path / "a"), "exit", code=1, stopped=True)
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
    assert (
        verdict(Nodes([node(tmp_path, "a", 0, "", code=code, time=1)]), {"slurm": {"state": state}}).category
        == category
    )


def test_what_is_sent_to_a_host_needs_only_the_standard_library(tmp_path):
    (tmp_path / "bundle.zip").write_bytes(runtime.bundle())
    files = zipfile.ZipFile(tmp_path / "bundle.zip").namelist()
    names = [name.removesuffix(".py").replace("/", ".") for name in files]
    code = f"import sys; sys.path.insert(0, 'bundle.zip'); import {', '.join(names)}"
    python = os.environ.get("TRAINMEDIC_OLD_PYTHON", sys.executable)
    assert subprocess.run([python, "-I", "-S", "-c", code], cwd=tmp_path, capture_output=True).stderr == b""


def test_a_host_cannot_make_the_agent_run_anything(tmp_path):
    (tmp_path / "answer").write_bytes(pickle.dumps(os.getcwd))
    with (tmp_path / "answer").open("rb") as answer, pytest.raises(pickle.UnpicklingError):
        connection._Answer(answer).load()
