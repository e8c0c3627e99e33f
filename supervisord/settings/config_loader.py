"""Loading config.toml, where there is one."""

import contextlib
from pathlib import Path

from . import toml_file
from .config import Config


def load(path: Path) -> Config:
    if not path.exists():
        return Config()
    from . import config_file  # with pydantic

    config = config_file.read(toml_file.load(path))
    if (config.channels or config.heartbeat_url or config.database_url) and path.stat().st_mode & 0o077:
        with contextlib.suppress(OSError):  # a webhook's URL is its secret
            path.chmod(0o600)
    return config
