"""Holding a process that must not go on."""

import contextlib
import os
import signal
import sys
import time

_STOP_SECONDS = 30.0


def halt() -> None:
    """Wait for the agent, which stops a wrapper before it can go on. The script's handler must not save."""
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    with contextlib.suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(_STOP_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)
