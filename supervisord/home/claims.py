"""The claims that running jobs have on the names of their checkpoints. The probe makes them."""

import contextlib
import os

from .paths import Home


def give_up(home: Home, job_id: int) -> None:
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(home.claims)):
            with contextlib.suppress(OSError):
                if os.readlink(entry.path).partition(" ")[0] == str(job_id):
                    os.unlink(entry.path)
