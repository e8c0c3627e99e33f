"""Talking to the agent, and starting it when it is not there."""

import fcntl
import http.client
import json
import os
import select
import socket
import subprocess
import sys
import time
import urllib.parse
from typing import Any

import trainmedic
from trainmedic.supervisord.cli.output import note
from trainmedic.supervisord.errors import NotFoundError, UserError
from trainmedic.supervisord.home import Home
from trainmedic.supervisord.runner.layout import MARKER
from trainmedic.supervisord.text import locale_language

_START_SECONDS = 120
_ANSWER_SECONDS = 120


class NoAgentError(Exception):
    pass


class BusyError(UserError):
    """The agent runs, but its disk or database is in trouble."""


class Client:
    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home.find()

    def ask(self, method: str, path: str, body: Any = None) -> Any:
        """Without starting an agent."""
        connection = http.client.HTTPConnection("localhost")
        try:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_ANSWER_SECONDS)
            with self.home.socket_address() as address:
                connection.sock.connect(address)
            payload = None if body is None else json.dumps(body)
            connection.request(method, f"/v1{path}", payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            status, data = response.status, response.read()
        except TimeoutError:
            raise BusyError(f"The agent does not answer. Jobs go on regardless. See {self.home.agent_log}.") from None
        except (OSError, http.client.HTTPException):
            raise NoAgentError from None
        finally:
            connection.close()
        if status == 200:
            return json.loads(data)
        if data.startswith(b'{"error"'):
            raise {404: NotFoundError, 503: BusyError}.get(status, UserError)(json.loads(data)["error"])
        raise UserError(
            f"The agent answered with status {status}; see {self.home.agent_log}. After an upgrade, "
            "`trainmedic agent stop` makes way for a new agent and leaves jobs running."
        )

    def call(self, method: str, path: str, body: Any = None) -> Any:
        for _ in range(5):
            try:
                return self.ask(method, path, body)
            except NoAgentError:
                self.start_agent()
        raise UserError(f"The agent keeps stopping. See {self.home.agent_log}.")

    def job(self, reference: str, brief: bool = False) -> dict[str, Any]:
        return dict(self.call("GET", f"{job_path(reference)}?language={locale_language()}&brief={brief}"))

    def warn_of_problems(self) -> None:
        for problem in self.call("GET", "/agent")["problems"]:
            note(problem)

    def _is_up(self) -> bool:
        try:
            self.ask("GET", "/agent")
        except NoAgentError:
            return False
        return True

    def start_agent(self) -> None:
        from trainmedic.supervisord import config

        config.load(self.home.config)  # an agent without its channels would lose alerts
        self.home.prepare()
        deadline = time.monotonic() + _START_SECONDS
        with open(self.home.run / "start.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # of many commands that race, one starts it and the rest wait
            while not self._is_up():
                if time.monotonic() > deadline:
                    raise UserError(f"The agent did not start in {_START_SECONDS} s. See {self.home.agent_log}.")
                if self.is_locked():  # one is starting or stopping
                    time.sleep(0.05)
                else:
                    self._spawn(deadline)

    def is_locked(self) -> bool:
        try:
            with open(self.home.agent_lock, "a") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
        except FileNotFoundError:
            pass
        return False

    def _spawn(self, deadline: float) -> None:
        env = {name: value for name, value in os.environ.items() if name not in (MARKER, "PYTHONPATH")}
        # The job's own modules must not shadow the agent's, unless that is how we were installed.
        ours = os.path.dirname(os.path.dirname(trainmedic.__file__))
        if ours in map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(":")):
            env["PYTHONPATH"] = ours
        if env.get("TRAINMEDIC_HOME"):
            env["TRAINMEDIC_HOME"] = str(self.home.state)
        command = [sys.executable, "-P", "-m", "trainmedic", "agent", "run", "--detach"]
        errors = self.home.run / "stderr.log"
        with (
            errors.open("wb") as log,
            subprocess.Popen(
                command,
                cwd="/",
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            ) as agent,
        ):
            while not self._is_up() and time.monotonic() < deadline:
                if (
                    agent.stdout and select.select([agent.stdout], [], [], 0.03)[0]
                ):  # it never prints, so this is its end
                    said = errors.read_text(errors="replace").strip().removeprefix("trainmedic: ")
                    if said and not self.is_locked():
                        raise UserError(f"The agent could not start: {said.splitlines()[-1]}")
                    return


def job_path(reference: str) -> str:
    if not reference:
        raise UserError("The job's id or name is empty. `trainmedic list` shows the jobs.")
    return f"/jobs/{urllib.parse.quote(reference, safe='', errors='replace')}"
