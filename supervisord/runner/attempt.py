"""A runner's life: take the lock, start or adopt the job, drain its pipes, write down how it ended."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import threading
import time
from typing import Any

from . import layout, oom, processes, standby, vitals
from .family import Family
from .pipes import Pipes

STOP_SIGNAL = signal.SIGUSR1
_POLL_SECONDS, _SWEEP_SECONDS = 0.05, 0.1


def main(folder: str) -> None:
    """Returns once a detached runner holds the lock. Starting one twice is harmless."""
    folder = os.path.abspath(folder)
    os.umask(0o077)
    lock = os.open(os.path.join(folder, layout.LOCK), os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    journal = layout.read_journal(folder)
    if "exit" in journal or os.fork():
        return
    os.setsid()
    pipes = Pipes(folder)
    family, is_warm = standby.wait_for_launch(folder, pipes)
    if family:
        Runner(folder, family, pipes, is_warm).run(journal)


class Runner:
    def __init__(self, folder: str, family: Family, pipes: Pipes, is_warm: bool) -> None:
        self._folder, self._family, self._pipes, self._is_warm = folder, family, pipes, is_warm
        self._wake, wake_writer = os.pipe()
        os.set_blocking(wake_writer, False)
        signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
        # Handlers rather than SIG_IGN, which the job would inherit.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        signal.signal(STOP_SIGNAL, self._on_stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        self._stopping = False

    def _on_stop(self, *_: object) -> None:
        self._stopping = True

    def run(self, journal: dict[str, dict[str, Any]]) -> None:
        began, oom_kills = time.monotonic(), oom.kill_count()
        boot, earlier = processes.boot_id(), journal.get("runner")
        if earlier and earlier["boot"] != boot:
            self._record_exit(code=None, lost="reboot")
            return
        me = processes.look_up(os.getpid())
        assert me
        # Written before the job starts: whoever finds this entry adopts, and never starts a second copy.
        self._record("runner", format=layout.FORMAT, boot=boot, pid=me.pid, started=me.started, vitals=True)
        if earlier:
            self._family.adopt(journal.get("job"))
        elif not self._start():
            return
        self._pipes.start()
        watched = (self._family.host, self._family.roots, lambda: self._pipes.last_step, self._pipes.add_pulse)
        threading.Thread(target=vitals.report_for_ever, args=watched, daemon=True).start()
        self._follow()
        self._pipes.finish()
        code, oom_kills_now = self._family.exit_code, oom.kill_count()
        self._record_exit(
            code=code,
            lost="runner" if code is None else None,
            stopped=self._stopping,
            oom_kills=(oom_kills_now or 0) - (oom_kills or 0),
            kernel=oom.kernel_lines(began) if code else [],
        )

    def _start(self) -> bool:
        try:
            if self._is_warm:
                self._family.release()
            else:
                self._family.start(self._pipes)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            self._record_exit(code=127, error=str(error))
            return False
        root = self._family.root
        with contextlib.suppress(OSError):
            self._record("job", pid=root and root.pid, started=root and root.started)
        return True

    def _follow(self) -> None:
        family, next_sweep = self._family, 0.0
        while True:
            family.reap()
            now = time.monotonic()
            winding_up = family.root_ended or self._stopping
            if winding_up and now >= next_sweep:
                next_sweep = now + _SWEEP_SECONDS
                # Looking twice closes the gap in which a parent forks and exits during one look.
                members = family.members() or family.members()
                if not members:
                    family.reap()
                    return
                if self._stopping or not family.still_at_work(members, now):
                    family.end(members, now)
            ready = select.select([self._wake, *self._pipes.readable], [], [], _POLL_SECONDS)[0]
            if self._wake in ready:
                os.read(self._wake, 4096)
            self._pipes.drain()

    def _record(self, kind: str, **fields: object) -> None:
        entry = json.dumps({"type": kind, "time": time.time(), **fields})
        with open(os.path.join(self._folder, layout.JOURNAL), "ab") as file:
            file.write(f"\n{entry}\n".encode())  # the first newline ends a torn entry
            file.flush()
            os.fsync(file.fileno())

    def _record_exit(self, **fields: object) -> None:
        """The exit status exists nowhere else, so wait for as long as the disk refuses it."""
        ended = time.time()
        while os.path.isdir(self._folder):
            try:
                self._record("exit", time=ended, **fields)
                return
            except OSError:
                time.sleep(1)
