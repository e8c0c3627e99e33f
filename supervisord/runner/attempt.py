"""A runner's life: take the lock, start or adopt the job, drain its pipes, write down how it ended."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import threading
import time
from typing import Any

from ...exporters.protocol import layout
from . import oom, process_stats, processes, sidecars, standby
from .control import STOP_SIGNAL
from .pipes import Pipes
from .process_tree import Family, become_subreaper

_POLL_SECONDS, _SWEEP_SECONDS, _ORDERS_SECONDS = 0.05, 0.1, 0.5
_WARNINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)  # what Slurm's --signal usually sends


def detach(folder: str) -> None:
    """Returns once a detached runner holds the lock. Starting one twice is harmless."""
    folder = os.path.abspath(folder)
    os.umask(0o077)
    lock = os.open(os.path.join(folder, layout.LOCK), os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    if "exit" in layout.read_journal(folder) or os.fork():
        return
    os.setsid()
    pipes = Pipes(folder)
    # An understudy: if the runner is killed, the job becomes our child, and its exit status is not lost.
    become_subreaper()
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGHUP, signal.SIGQUIT, *_WARNINGS])
    runner = os.fork()
    if runner:
        os.waitpid(runner, 0)
        journal = layout.read_journal(folder)
        if "exit" in journal or "runner" not in journal:
            return
    _run(folder, pipes)


def stay(folder: str) -> int:
    """Under Slurm, which starts one runner a node. Returns the job's status, as a shell would."""
    os.umask(0o077)
    if "exit" not in layout.read_journal(folder):
        _run(folder, Pipes(folder))
    code = layout.read_journal(folder).get("exit", {}).get("code")
    return 1 if code is None else int(128 - code if code < 0 else code)


def _run(folder: str, pipes: Pipes) -> None:
    family, is_warm = standby.wait_for_launch(folder, pipes)
    if family:
        Runner(folder, family, pipes, is_warm).run(layout.read_journal(folder))


class Runner:
    def __init__(self, folder: str, family: Family, pipes: Pipes, is_warm: bool) -> None:
        self._folder, self._family, self._pipes, self._is_warm = folder, family, pipes, is_warm
        self._launch = family.launch
        self._attempt = self._launch.get("attempt", folder)
        self._wake, wake_writer = os.pipe()
        os.set_blocking(wake_writer, False)
        signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
        # Handlers rather than SIG_IGN, which the job would inherit.
        for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGCHLD, *_WARNINGS):
            signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        self._stopping = layout.is_ordered_to_stop(self._attempt)

    def _on_signal(self, number: int, _: object) -> None:
        root = self._family.root
        if number == STOP_SIGNAL and not self._launch.get("in_slurm"):
            self._stopping = True
        elif number in _WARNINGS and self._launch.get("is_script") and root:  # Slurm takes us for the batch shell
            processes.send(*root[:2], number)

    def _await_orders(self) -> None:
        while not layout.is_ordered_to_stop(self._attempt):
            time.sleep(_ORDERS_SECONDS)
        self._stopping = True

    def run(self, journal: dict[str, dict[str, Any]]) -> None:
        began, oom_kills = time.monotonic(), oom.kill_count()
        boot, init, earlier = processes.boot_id(), processes.init_started(), journal.get("runner")
        if earlier and (earlier["boot"] != boot or (init and init != (earlier.get("init") or init))):
            self._record_exit(code=None, lost="reboot")
            return
        me = processes.look_up(os.getpid())
        assert me
        where = {"boot": boot, "init": init, "host": self._family.host, "clock": self._launch.get("clock", 0)}
        # Written before the job starts: whoever finds this entry adopts, and never starts a second copy.
        self._record("runner", format=layout.FORMAT, pid=me.pid, started=me.started, **where)
        threads: list[tuple[Any, ...]] = [(self._await_orders,)]
        if "attempt" in self._launch:
            env = {name: value for name, value in self._launch["env"].items() if name != layout.MARKER}
            relay = sidecars.start_device_reporter(os.path.join(self._attempt, layout.BUNDLE), env)
            threads.append((relay, self._pipes.add_pulse))
        if earlier:
            self._family.adopt(journal.get("job"), journal.get("status"))
        elif not self._start():
            return
        self._pipes.start(echo=bool(self._launch.get("is_script")))
        watched = (self._family.host, self._family.roots, lambda: self._pipes.last_step, self._pipes.add_pulse)
        for target, *args in (*threads, (process_stats.report_for_ever, *watched)):
            threading.Thread(target=target, args=args, daemon=True).start()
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
        if self._stopping and not self._is_warm:
            self._record_exit(code=None, stopped=True)
            return False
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
        family, next_sweep, is_noted = self._family, 0.0, False
        while True:
            family.reap()
            if family.exit_code is not None and not is_noted:
                is_noted = True
                with contextlib.suppress(OSError):  # winding up can take a while, and we may be killed meanwhile
                    self._record("status", code=family.exit_code)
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
        layout.write_journal(self._folder, kind, **fields)

    def _record_exit(self, **fields: object) -> None:
        """The exit status exists nowhere else, so wait for as long as the disk refuses it."""
        ended = time.time()
        while os.path.isdir(self._folder):
            try:
                self._record("exit", time=ended, **fields)
                return
            except OSError:
                time.sleep(1)
