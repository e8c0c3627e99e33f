"""The queue's order, crontab's rules, and what is said to sbatch and to launchers."""

import datetime
import zoneinfo
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainmedic.exporters.devices.selection import variables_for
from trainmedic.exporters.protocol.devices import Device
from trainmedic.supervisord.agent.queue.allocation import Claim, share_out
from trainmedic.supervisord.executors import rendezvous
from trainmedic.supervisord.executors.slurm import sbatch
from trainmedic.supervisord.model.errors import UserError
from trainmedic.supervisord.model.job import JobSpec
from trainmedic.supervisord.settings import schedule

GPUS = list("abcdefgh")


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 2)), max_size=12), st.sets(st.sampled_from(GPUS)))
def test_no_device_goes_twice_and_nobody_overtakes(wishes, free):
    claims = [Claim(job, needs, GPUS, priority) for job, (needs, priority) in enumerate(wishes, 1)]
    answers = share_out(claims, free)
    given_out = [uuid for answer in answers.values() if isinstance(answer, list) for uuid in answer]
    assert len(set(given_out) & free) == len(given_out)
    order = [claim for claim in sorted(claims, key=lambda c: (-c.priority, c.job)) if claim.needs <= len(GPUS)]
    served = [isinstance(answers[claim.job], list) for claim in order]
    assert served == sorted(served, reverse=True)
    assert len(given_out) == sum(claim.needs for claim in order[: sum(served)])
    assert all(claim.needs > len(free) - len(given_out) for claim in order[sum(served) :][:1])


def test_an_npu_job_gets_the_ascend_variable():
    assert variables_for([Device(2, "u", "", "npu"), Device(5, "v", "", "npu")]) == {"ASCEND_RT_VISIBLE_DEVICES": "2,5"}


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 9 * * 0", "03-10 09:00 Sun"),
        ("0 9 * * 7", "03-10 09:00 Sun"),
        ("0 9 * * 1-5", "03-11 09:00 Mon"),
        ("0 9 20 * tue", "03-12 09:00 Tue"),
        ("30 2 * * *", "03-10 03:00 Sun"),  # the clocks skip 02:30
        ("@monthly", "04-01 00:00 Mon"),
    ],
)
def test_cron_means_what_crontab_means(cron, expected):
    zone = zoneinfo.ZoneInfo("America/New_York")
    found = schedule.next_run(cron, zone.key, datetime.datetime(2030, 3, 9, 12, tzinfo=zone).timestamp())
    assert datetime.datetime.fromtimestamp(found, zone).strftime("%m-%d %H:%M %a") == expected


@pytest.mark.parametrize(
    ("text", "hours"), [("13:00", 1), ("9:30", 21.5), ("tomorrow 13:00", 25), ("+90m", 1.5), ("2030-01-06T12:00", 24)]
)
def test_at(text, hours):
    now = datetime.datetime(2030, 1, 5, 12)
    assert schedule.parse_time(text, now) - now.astimezone() == datetime.timedelta(hours=hours)


@given(st.text("0123456789*/-,: +hdTLmon#@", max_size=24))
def test_any_time_or_schedule_is_taken_or_refused_in_words(text):
    now = datetime.datetime(2030, 1, 5)
    for parse in (
        lambda: schedule.parse_time(text, now).timestamp(),
        lambda: schedule.next_run(text, "+0800", now.timestamp()),
    ):
        try:
            found = parse()
        except UserError:
            continue
        assert found > now.timestamp() - 61


def test_an_excluded_node_joins_the_users_own(tmp_path):
    (tmp_path / "job.sh").write_text("#!/usr/bin/env bash\n#SBATCH -x old[1-2]\necho\n#SBATCH --array=1-2\n")
    spec = JobSpec(cwd=str(tmp_path), name="n", slurm=True, **sbatch.of_script(["bash", "job.sh", "x"], str(tmp_path)))
    sbatch.check(spec)
    assert spec.command == ["bash", str(tmp_path / "job.sh"), "x"]
    assert "--exclude=old[1-2],n7" in sbatch.options(spec, Path("/a"), ["n7"])
    (tmp_path / "job.sh").write_text("#!/bin/bash\r\n#SBATCH -N 2\r\n")
    with pytest.raises(UserError, match="dos2unix"):
        sbatch.of_script(["./job.sh"], str(tmp_path))


def test_launchers_are_told_their_node():
    filled = rendezvous.fill(
        ["torchrun", "--node_rank", "0", "--master-port=1234", "t.py", "--node_rank=9"], 2, None, ""
    )
    assert (filled["command"][2], filled["command"][-1], filled["blanks"]["master_port"]) == (
        "{node_rank}",
        "--node_rank=9",
        "1234",
    )
    assert (
        "--machine_rank={node_rank}" in rendezvous.fill(["accelerate", "launch", "t.py"], 2, None, "")["command"][2:-1]
    )
