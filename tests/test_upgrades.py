"""Installing, upgrading, and homes of earlier releases."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

import trainmedic
from support.harness import ROOT, causes, held, program, release, result


@pytest.mark.parametrize("archive", sorted(path.name for path in (ROOT / "tests/homes").iterdir()))
def test_a_stored_home_opens_whole_and_its_interrupted_job_resumes(medic, archive):
    with tarfile.open(ROOT / "tests/homes" / archive) as stored:
        stored.extractall(medic.home, filter="data")
    for was in json.loads((medic.home / "expected.json").read_text()):
        job = medic.json("show", was["id"])
        assert [job[key] for key in ("name", "state", "findings", "step")] == [
            was[key] for key in ("name", "state", "findings", "step")
        ]
        for attempt, before in zip(job["attempts"], was["attempts"], strict=True):
            assert attempt["decision"] is None or attempt["decision"].pop("caveats") == []
            assert before.items() <= attempt.items()
    assert "<polyline" in medic("report", "1", "-o", "-").stdout
    assert "No module named 'nothing'" in medic("logs", "2").stdout
    assert [job["id"] for job in medic.json("schedules")] == ["3"]
    assert causes(medic.finish("4")) == ["killed", "success"]
    assert {"restarting", "failed"} <= {alert["event"] for alert in medic.json("alerts", "list")}
    assert medic.submit("true") == "5"


def test_an_upgrade_under_a_running_job(medic, tmp_path):
    old = tmp_path / "old/trainmedic"
    shutil.copytree(Path(trainmedic.__file__).parent, old)
    with (old / "supervisord/api/__init__.py").open("a") as file:
        file.write("LEVEL -= 1\n")
    submit = [sys.executable, "-m", "trainmedic", "submit", "--", "python", "train.py", "--hold", "5"]
    subprocess.run(submit, cwd=medic.work, env=medic.env | {"PYTHONPATH": str(old.parent)}, check=True)
    held(medic)
    shutil.rmtree(old)
    for words in (["list"], ["submit", "--", "true"]):
        assert "Run `trainmedic agent stop`" in medic.refuses(*words)
    medic("agent", "stop")
    assert [job["state"] for job in medic.json("list")] == ["running"]
    release(medic)
    assert (causes(medic.finish("1")), result(medic)["step"]) == (["success"], 60)


def test_a_wheel_runs_the_demo_and_deploys_from_outside_the_checkout(medic, tmp_path):
    source, env = tmp_path / "source", tmp_path / "env"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "tests", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
    shutil.rmtree(source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", env], check=True)
    subprocess.run([*pip, "--python", env / "bin/python", "install", "--no-deps", *tmp_path.glob("*.whl")], check=True)
    (site,) = env.glob("lib/*/site-packages")

    def lend(is_wanted):
        for package in os.scandir(sysconfig.get_path("purelib")):
            if not package.name.endswith(".pth") and not (site / package.name).exists() and is_wanted(package.name):
                (site / package.name).symlink_to(package.path)

    def run(*words):
        done = subprocess.run(
            [env / "bin/trainmedic", *words], cwd=medic.work, env=medic.env, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    lend(lambda name: name != "torch")
    assert "-m pip install torch numpy" in run("demo")
    medic.configure("", listen="0.0.0.0:9999")
    assert "Wrote" in run("deploy", "out")
    out = medic.work / "out"
    assert (
        f'ExecStart="{env}/bin/python" -P -m trainmedic agent run' in (out / "systemd/trainmedic.service").read_text()
    )
    assert len(list(out.glob("grafana/dashboards/*.json"))) == 3
    subprocess.run([program("promtool"), "check", "config", out / "prometheus/prometheus.yml"], check=True)
    assert '["127.0.0.1:9999"]' in (out / "prometheus/prometheus.yml").read_text()
    (out / "compose.yml").write_text("mine")
    assert ("--force" in run("deploy", "out"), (out / "compose.yml").read_text()) == (True, "mine")
    lend(lambda name: True)
    said = run("demo")
    assert all(
        words in said
        for words in ("Cause: divergence", "demo (job 1): diverged", "demo (job 1): finished", "trainmedic_rank_loss")
    ), said
