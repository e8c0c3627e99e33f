"""Warm restarts."""

import os
import signal

import pytest

from support.harness import RESUME, TORCHRUN, causes, held, release, result, until

STANDBY = [*RESUME, "--standby"]


def waiting(medic):
    """The warm interpreters, once each is blocked reading its orders."""
    warm = medic.processes(lambda process: "import main; main()" in " ".join(process.cmdline()))
    return [process for process in warm if "pipe" in open(f"/proc/{process.pid}/wchan").read()]


def kill_and_finish(medic, job, count, meanwhile=lambda: None):
    victim = held(medic)["pid"]
    until(lambda: len(waiting(medic)) == count)
    meanwhile()
    os.kill(victim, signal.SIGKILL)
    medic("logs", "-f", "--attempt", "1", job)
    release(medic)
    return medic.finish(job)


def test_a_warm_restart_ends_bit_for_bit_as_a_cold_one_and_leaves_nothing(medic):
    command = [*TORCHRUN, "--tee", "3", "train.py", "--hold", "25"]
    job = kill_and_finish(medic, medic.submit(*command, options=STANDBY), 3)
    assert (causes(job), job["attempts"][1]["was_warm"]) == (["killed", "success"], True)
    assert [rank["step"] for rank in job["ranks"]] == [60, 60]
    until(lambda: medic.job_processes() == [])
    warm = result(medic)
    medic.run(*command, "--resume", "ckpt/step0020.pt")
    assert result(medic) == warm


def test_adjustments_and_edited_code_reach_a_warm_interpreter(medic):
    script = medic.work / "train.py"
    job = medic.submit("python", "train.py", "--lr", "1.5", "--steps", "220", "--hold", "5", options=STANDBY)
    held(medic)
    until(lambda: waiting(medic))
    script.write_text(script.read_text() + "\nprint('edited', __name__, __file__)\n")
    release(medic)
    job = medic.finish(job)
    assert (causes(job), job["attempts"][1]["was_warm"]) == (["divergence", "success"], True)
    assert result(medic)["applied_lr"] == pytest.approx(0.75, rel=1e-3)
    assert f"edited __main__ {script}" in medic("logs", "1").stdout
    assert job["without_trainmedic"] == "python train.py --lr 0.75 --steps 220 --hold 5"


@pytest.mark.parametrize("doubt", ["a package was installed", "it died"])
def test_any_doubt_means_a_cold_start(medic, doubt):
    packages = medic.work / "site-packages"
    packages.mkdir()
    medic.env["PYTHONPATH"] = str(packages)
    job = medic.submit("python", "train.py", "--hold", "25", options=STANDBY)
    meanwhile = (packages / "new.py").touch if "package" in doubt else lambda: waiting(medic)[0].kill()
    job = kill_and_finish(medic, job, 1, meanwhile)
    assert (causes(job), job["attempts"][1]["was_warm"]) == (["killed", "success"], False)


def test_cancel_takes_the_warm_ones_too(medic):
    job = medic.submit("python", "train.py", "--hold", "5", options=STANDBY)
    (warm,) = until(lambda: waiting(medic))
    medic("cancel", job)
    assert warm not in medic.processes()


def test_a_script_that_sets_variables_first_is_told_why_not(medic):
    script = medic.work / "train.py"
    script.write_text(script.read_text().replace("import time", "import time; os.environ['MKL_NUM_THREADS'] = '1'"))
    job = medic.submit("python", "train.py", "--hold", "5", options=STANDBY)
    (finding,) = until(lambda: medic.job(job)["findings"])
    assert "sets variables" in finding["summary"]
