"""No job delays another. A named pipe that nobody writes to stands for a file on a stalled disk: opening it blocks."""

import concurrent.futures
import os
import threading

import pytest

from support.harness import causes, is_alive, release, until
from trainmedic.exporters.protocol import journal, layout
from trainmedic.exporters.protocol.journal import RunnerStarted
from trainmedic.supervisord.api import slow_disks
from trainmedic.supervisord.cli import submission

WAITS = ["sh", "-c", "echo $$ > pid; until [ -e go ]; do sleep .05; done"]
DIES_ONCE = ["sh", "-c", "[ -e again ] || { touch again; kill -9 $$; }; rm again"]


def pid(medic):
    return int(until(lambda: (medic.work / "pid").exists() and (medic.work / "pid").read_text()))


@pytest.mark.parametrize("place", ["spool", "checkpoints"])
def test_others_are_restarted_shown_and_scraped_while_one_jobs_disk_has_stalled(medic, place):
    stalled = medic.submit(*WAITS, options=["--checkpoints", "*.pt"])
    process = pid(medic)
    path = medic.work / "last.pt" if place == "checkpoints" else medic.home / "jobs/1/attempt-1/remote-a-1.jsonl"
    os.mkfifo(path)
    release(medic)
    for _ in ("this agent", "the next, which takes it over"):
        medic("agent", "start")
        until(lambda: not is_alive(process))
        assert causes(medic.run(*DIES_ONCE)) == ["killed", "success"]
        assert medic.metrics().get("job_state", job_id=stalled, state="running") == 1
        assert medic.json("list")[0]["state"] == medic.json("show", stalled)["state"] == "running"
        medic.kill_agent()
    path.unlink()
    assert causes(medic.finish(stalled)) == ["success"]


def test_an_answer_does_not_wait_for_a_stalled_disk_twice(monkeypatch):
    monkeypatch.setattr(slow_disks, "_PATIENCE", 0.01)
    disk, looks = threading.Event(), []
    assert [slow_disks.unless_stalled(-1, lambda: looks.append(1) or disk.wait()) for _ in range(3)] == [None] * 3
    disk.set()
    assert until(lambda: slow_disks.unless_stalled(-1, lambda: "seen")) == "seen"
    assert looks == [1]


@pytest.mark.quick
def test_submissions_with_one_key_all_get_the_one_job(medic):
    medic("agent", "start")
    for round_ in range(1, 4):
        body = submission.prepare({"command": ["true"], "cwd": str(medic.work)}).body()
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            ids = pool.map(lambda same: medic.ask("POST", "/jobs", same)["id"], [body] * 8)
        assert set(ids) == {str(round_)}
    assert len(medic.json("list")) == 3


def test_a_job_whose_spool_is_of_a_later_format_is_left_alone_and_the_user_is_told(medic):
    job = medic.submit(*WAITS)
    running = pid(medic)
    medic("agent", "stop")
    journal.append(str(medic.home / "jobs/1/attempt-1"), RunnerStarted(format=layout.FORMAT + 1))
    until(lambda: "newer trainmedic" in medic("list").stderr)
    assert "newer trainmedic" in medic.refuses("logs", job)
    assert causes(medic.run(*DIES_ONCE)) == ["killed", "success"]
    assert (is_alive(running), len(medic.job(job)["attempts"])) == (True, 1)


@pytest.mark.quick
def test_a_finished_job_keeps_its_ranks_last_values_for_the_next_agent(medic):
    before = medic.run("python", "train.py", "--steps", "12")["ranks"]
    medic("agent", "stop")
    assert medic.json("show", "1")["ranks"] == before
    assert [(rank["step"], rank["loss"] > 0, rank["learning_rate"] > 0) for rank in before] == [(12, True, True)]
