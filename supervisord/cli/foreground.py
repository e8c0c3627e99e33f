"""`trainmedic run --foreground`: an agent that lives as long as this command, in an allocation or a container."""

import contextlib
import ctypes
import hashlib
import json
import os
import signal
import threading
import time
from typing import Any

from trainmedic.supervisord import lifecycle
from trainmedic.supervisord.cli import follow, submit
from trainmedic.supervisord.cli.agent import stop_agent
from trainmedic.supervisord.cli.client import Client, NoAgentError
from trainmedic.supervisord.cli.output import note, print_json
from trainmedic.supervisord.errors import UserError
from trainmedic.supervisord.home import Home
from trainmedic.supervisord.masking import mask_command

_SET_PARENT_DEATH_SIGNAL = 1
_ALERT_SECONDS = 20


class _OwnAgent(Client):
    def _start(self) -> None:
        prctl = ctypes.CDLL(None).prctl
        self.await_agent(self.spawn(preexec_fn=lambda: prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)))


def _client(job: dict[str, Any]) -> Client:
    """Another agent would start the job outside this allocation, so then it gets a home of its own."""
    client = _OwnAgent()
    if client.home.is_shared or client.is_locked():
        place = [os.environ.get(name) for name in ("SLURM_JOB_ID", "SLURM_PROCID", "NODE_RANK", "RANK")]
        name = hashlib.sha256(json.dumps([job["cwd"], job["command"], job["name"], place]).encode()).hexdigest()[:12]
        client.home.prepare()
        client = _OwnAgent(Home(client.home.state / "foreground" / name, client.home.config))
        if client.is_locked():
            raise UserError("This very job already runs in the foreground. Give this one another --name.")
        note(f"to look at this job: export TRAINMEDIC_HOME={client.home.state}")
    return client


def _interrupted(client: Client, job: dict[str, Any]) -> dict[str, Any] | None:
    """The same job, from before the container was killed or the allocation requeued. It resumes."""
    for found in client.call("GET", "/jobs?limit=0"):
        is_alike = (found["name"], found["command"]) == (job["name"], mask_command(job["command"]))
        if is_alike and not found["schedule"] and (earlier := client.job(found["id"], brief=True))["cwd"] == job["cwd"]:
            note(f"job {found['id']} was interrupted, and goes on.")
            return earlier
    return None


def _reap_for_ever() -> None:
    """A container's first process inherits every orphan."""
    while True:
        try:
            os.wait()
        except ChildProcessError:
            time.sleep(1)


def run(body: dict[str, Any], as_json: bool) -> int:
    client = _client(body["job"])
    threading.Thread(target=_reap_for_ever, daemon=True).start()
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, signal.default_int_handler)
    signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        job = _interrupted(client, body["job"]) or submit.send(client, body)
        try:
            job = follow.follow(client, job["id"], max(len(job["attempts"]), 1), to_stderr=as_json)
        except OSError:  # whoever read our output has gone, which is no reason to end the job
            job = follow.until_ended(client, job)
        except KeyboardInterrupt:
            note(f"stopping job {job['id']}.")
            job = follow.until_ended(client, client.call("POST", f"/jobs/{job['id']}/cancel"))
        if as_json:
            print_json(client.job(job["id"]))
        deadline = time.monotonic() + _ALERT_SECONDS
        while time.monotonic() < deadline and any(
            c["pending"] for c in client.call("GET", "/agent")["channels"].values()
        ):
            time.sleep(0.1)
        return 0 if job["state"] == lifecycle.SUCCEEDED else 1
    finally:
        with contextlib.suppress(NoAgentError):
            stop_agent(client)
