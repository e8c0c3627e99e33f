"""Asking what Ctrl-C is to mean: people press it both to stop a job and to leave it."""

import contextlib
import os
import select
import sys
import termios

_ANSWER_SECONDS = 20


def means_stop(job_id: str) -> bool:
    """False without a terminal, or without an answer."""
    with contextlib.suppress(OSError, termios.error), open("/dev/tty", "r+b", buffering=0) as terminal:
        if not sys.stderr.isatty() or os.tcgetpgrp(terminal.fileno()) != os.getpgrp():
            return False
        question = f"Stop job {job_id}, or detach and let it go on? s or Ctrl-C stops, Enter detaches: "
        try:
            terminal.write(question.encode())
            if select.select([terminal], [], [], _ANSWER_SECONDS)[0]:
                return terminal.read(4096).strip().lower() in (b"s", b"stop")
        except KeyboardInterrupt:
            terminal.write(b"\n")
            return True
        termios.tcflush(terminal, termios.TCIFLUSH)  # half an answer must not reach the shell
        terminal.write(b"\n")
    return False
