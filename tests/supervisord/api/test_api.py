"""The Python client, the OpenAPI document, the limits, retention, and who may come near."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import httpx
import jsonschema
import pytest

from support.harness import Medic, require, until
from trainmedic.client import Client
from trainmedic.supervisord.model.errors import NotFoundError, UserError


@pytest.fixture
def client(medic, monkeypatch):
    for name, value in medic.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(medic.work)
    return Client()


def raw(medic):
    folder = os.open(medic.home / "run", os.O_PATH)
    return httpx.Client(
        transport=httpx.HTTPTransport(uds=f"/proc/self/fd/{folder}/agent.sock"), base_url="http://agent"
    )


def test_the_clients_answers_are_as_the_openapi_document_says(gpus, medic, client):
    submitted = client.submit(["python", Path("train.py"), "--fault", "kill:25:1"], resume_with="--resume {checkpoint}")
    with pytest.raises(TimeoutError):
        client.wait(submitted["id"], timeout=0)
    job, later = client.wait("train"), client.submit("echo a | cat", at="+1h")
    assert ([a["diagnosis"]["category"] for a in job["attempts"]], later["state"]) == (["killed", "success"], "queued")
    document = raw(medic).get("/openapi.json").json()
    for method, path, answer in (
        ("post", "/jobs", submitted),
        ("get", "/jobs", client.jobs()),
        ("get", "/jobs/{job}", job),
        ("get", "/jobs/{job}/curves", client.curves(1)),
        ("post", "/jobs/{job}/cancel", client.cancel(2)),
        ("post", "/jobs/{job}/restart", client.restart(2)),
        ("get", "/gpus", client.gpus()),
        ("get", "/agent", client.status()),
    ):
        schema = document["paths"][f"/v1{path}"][method]["responses"]["200"]["content"]["application/json"]["schema"]
        shapes = {
            name: {**shape, "additionalProperties": False} for name, shape in document["components"]["schemas"].items()
        }
        jsonschema.validate(answer, {**schema, "components": {"schemas": shapes}})
    with pytest.raises(NotFoundError):
        client.job("nothing")
    with pytest.raises(UserError, match="Did you mean 'gpus'"):
        client.submit("true", gpu=1)


@pytest.mark.quick
def test_what_is_beyond_the_limits_or_malformed_is_refused_in_words(medic, client):
    client.status()
    with pytest.raises(UserError, match="exceed 4 MiB"):
        client.submit("true", env={"A": "x" * (5 << 20)})
    assert "between 1 and 4096" in medic.refuses("submit", "--slurm", "--nodes", "5000", "--", "true")
    (medic.work / "job.toml").write_text("#" * (2 << 20))
    assert "larger than 1 MiB" in medic.refuses("submit", "-f", "job.toml")
    shell = {"env": {}, "umask": 0, "limits": {}, "cpus": []}
    for body in (
        [],
        {},
        {"key": "k" * 20, "job": {}, "shell": shell},
        {"key": "k" * 20, "job": {"cwd": "/", "command": "x"}, "shell": {}},
    ):
        answer = raw(medic).post("/v1/jobs", json=body)
        assert (answer.status_code, list(answer.json())) == (400, ["error"])
    assert raw(medic).post("/v1/jobs", content=bytes(5 << 20)).status_code == 413
    assert client.jobs() == []


def test_old_logs_and_jobs_go_and_checkpoints_stay(medic):
    for _ in range(4):
        medic.run("echo", "words")
    running = medic.submit("sleep", "600")
    (medic.home / "jobs/2/kept/1").mkdir(parents=True)
    (only_copy := medic.home / "jobs/2/kept/1/last.pt").write_text("weights")
    assert medic.json("clean", "--older-than", "0", "--dry-run")["jobs"] == ["1", "3", "4"]
    medic("agent", "stop")
    with sqlite3.connect(medic.home / "trainmedic.db") as database:
        database.execute("UPDATE jobs SET ended = ended - 86400 * IIF(id < 3, 400, 40) WHERE id < 4")
    until(
        lambda: [job["id"] for job in medic.json("list")] == ["2", "3", "4", running] and medic.job("3")["logs_removed"]
    )
    assert "cleaned away" in medic.refuses("logs", "3")
    assert (medic("logs", "4").stdout, "The job finished" in medic("show", "3").stdout) == ("words\n", True)
    assert "Removed 2 jobs" in medic("clean", "--older-than", "0").stdout
    assert (only_copy.read_text(), medic.job(running)["state"], medic.submit("true")) == ("weights", "running", "6")


def test_a_job_file_as_people_save_it(medic):
    medic.env["HOME"] = str(medic.work.parent)
    for command in ('"printenv DATA PWD"', '["printenv", "DATA", "PWD"]'):
        text = f'\ufeffcommand = {command}\r\ncwd = "~/work"\r\n[env]\r\nDATA = "~/数据"\r\n'
        (medic.work.parent / "job.toml").write_text(text)
        assert medic("run", "-f", "~/job.toml").stdout.split() == [str(medic.work.parent / "数据"), str(medic.work)]


@pytest.mark.slow
def test_another_user_reaches_neither_the_socket_nor_a_secret(chat):
    require(os.geteuid() == 0, "root")
    folder = Path(tempfile.mkdtemp())
    medic, before = Medic(folder), os.umask(0)
    try:
        for place in (folder, medic.home):
            place.chmod(0o755)
        medic.configure(chat.config("slack"))
        medic.run("sh", "-c", "echo $KEY; exit 1", "--token=hunter2", options=["--env", "KEY=hunter2"], state="failed")
        medic.submit("sleep", "600", options=["--env", "KEY=hunter2"])
        (medic.home / "bait").write_text("hunter2")

        def as_other(*command):
            return subprocess.run(
                command, user="nobody", group="nogroup", extra_groups=[], cwd="/", capture_output=True, text=True
            )

        places = [medic.home, *(f"/proc/{p.pid}/{name}" for p in medic.processes() for name in ("environ", "cmdline"))]
        assert as_other("grep", "-rlas", "-e", "hunter2", "-e", chat.SECRET, *places).stdout.split() == [
            str(medic.home / "bait")
        ]
        connect = "use IO::Socket::UNIX; IO::Socket::UNIX->new(Peer => $ARGV[0]) or die $!"
        assert "Permission denied" in as_other("perl", "-e", connect, medic.home / "run/agent.sock").stderr
        url = medic.json("agent", "status")["metrics_url"]
        assert httpx.get(url.replace("/metrics", "/v1/jobs"), trust_env=False).status_code == 404
        assert "hunter2" not in medic.page() + json.dumps(medic.json("list"))
    finally:
        os.umask(before)
        medic.close()
        shutil.rmtree(folder)
