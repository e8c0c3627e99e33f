"""Where everything of one user's lives."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trainmedic.supervisord.errors import UserError


@dataclass(frozen=True)
class Home:
    state: Path
    config: Path

    @classmethod
    def find(cls) -> "Home":
        if given := os.environ.get("TRAINMEDIC_HOME"):
            root = Path(given).expanduser().absolute()
            return cls(root, root / "config.toml")
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return cls(state.absolute() / "trainmedic", config.absolute() / "trainmedic/config.toml")

    @property
    def run(self) -> Path:
        return self.state / "run"

    @property
    def agent_lock(self) -> Path:
        return self.run / "agent.lock"

    @property
    def database(self) -> Path:
        return self.state / "trainmedic.db"

    @property
    def agent_log(self) -> Path:
        return self.state / "agent.log"

    def job(self, job_id: int) -> Path:
        return self.state / "jobs" / str(job_id)

    def attempt(self, job_id: int, number: int) -> Path:
        return self.job(job_id) / f"attempt-{number}"

    def prepare(self) -> None:
        """Whoever can reach the socket can run commands as us, so its folder is ours alone."""
        if ":" in str(self.state):  # the probe inside it goes on the job's PYTHONPATH
            raise UserError(f"Cannot use {self.state} as the home. Set TRAINMEDIC_HOME to a path without a colon.")
        try:
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in (self.run, self.state / "jobs"):
                folder.mkdir(mode=0o700, exist_ok=True)
                if folder.stat().st_uid != os.geteuid():
                    raise UserError(f"{folder} belongs to another user. Set TRAINMEDIC_HOME to a folder of yours.")
                folder.chmod(0o700)
        except OSError as error:
            raise UserError(
                f"Cannot use {self.state} as trainmedic's home: {error.strerror}. "
                "Set TRAINMEDIC_HOME to a folder that you can write to."
            ) from None

    @contextlib.contextmanager
    def socket_address(self) -> Iterator[str]:
        """A socket's path takes 107 bytes at most, so it is reached through its folder's descriptor."""
        folder = os.open(self.run, os.O_PATH | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/agent.sock"
        finally:
            os.close(folder)


def write_private(path: Path, data: bytes) -> None:
    """Replace the file in one step, readable by its owner alone."""
    temporary = path.with_name(f".{path.name}.new")
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
