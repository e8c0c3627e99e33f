"""Runners on this machine."""

import compileall
import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from trainmedic.exporters import probe
from trainmedic.exporters.probe import boot
from trainmedic.supervisord import runner
from trainmedic.supervisord.home import write_private
from trainmedic.supervisord.runner import layout, processes
from trainmedic.supervisord.runner.attempt import STOP_SIGNAL

_READY = "launch.ready"


def site_folder(folder: Path) -> Path:
    """What goes on the job's PYTHONPATH. It offers no name but `sitecustomize` and the probe's."""
    return folder / "runtime" / "site"


def record_no_start(folder: Path, error: str) -> None:
    """End an attempt that cannot be set up, as its runner would."""
    entry = {"type": "exit", "time": time.time(), "code": 127, "error": error}
    write_private(folder / layout.JOURNAL, json.dumps(entry).encode())


def _copy_runtime(folder: Path) -> None:
    """Give the attempt its own copy of runner and probe, so that an upgrade cannot disturb it."""
    site = site_folder(folder)
    shutil.rmtree(folder / "runtime", ignore_errors=True)
    shutil.copytree(Path(runner.__file__).parent, folder / "runtime" / "runner")
    shutil.copytree(Path(probe.__file__).parent, site / "_trainmedic_probe")
    (site / "_trainmedic_probe" / "sitecustomize.py").rename(site / "sitecustomize.py")


def stand_by(folder: Path, launch: dict[str, Any]) -> None:
    """Start the runner of an attempt that may come. It holds `launch`'s warm interpreter until `prepare`."""
    folder.mkdir(exist_ok=True)
    if not has_runner(folder):
        _copy_runtime(folder)
        compileall.compile_dir(site_folder(folder), quiet=2)
        write_private(folder / layout.STANDBY, json.dumps(launch).encode())
        ensure_runner(folder)


def stand_down(folder: Path) -> None:
    """Return once the warm interpreters of an attempt that will not come are gone."""
    if (folder / layout.STANDBY).exists() and not (folder / layout.LAUNCH).exists():
        (folder / layout.STANDBY).unlink()
        deadline = time.monotonic() + 10
        while has_runner(folder) and time.monotonic() < deadline:
            time.sleep(0.01)
        shutil.rmtree(folder, ignore_errors=True)


def prepare(folder: Path, launch: dict[str, Any], settings: dict[str, Any], edits: dict[str, Any]) -> None:
    site = site_folder(folder)
    if not has_runner(folder):
        _copy_runtime(folder)
    write_private(site / boot.SETTINGS, json.dumps(settings).encode())
    if edits:
        write_private(site / boot.ARGUMENT_EDITS, json.dumps(edits).encode())
    write_private(folder / _READY, json.dumps(launch).encode())


def start(folder: Path) -> None:
    """Only once the attempt has been committed: a runner that stands by takes this file as its signal."""
    if (folder / _READY).exists():
        (folder / _READY).rename(folder / layout.LAUNCH)
    ensure_runner(folder)


def has_runner(folder: Path) -> bool:
    with open(folder / layout.LOCK, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough while another thread's fork holds a copy
    return False


def ensure_runner(folder: Path) -> None:
    """Start the attempt, or put a new runner over it if its own was killed."""
    if has_runner(folder) or "exit" in layout.read_journal(str(folder)):
        return
    # The bare interpreter and a relative path keep our name, and so `pkill -f trainmedic`, away from it.
    command = [os.path.realpath(sys.executable), "-E", "-s", "-S", "-m", "runner", ".."]
    env = {name: value for name, value in os.environ.items() if name in ("LD_LIBRARY_PATH", "LANG", "LC_ALL")}
    with open(folder / "runner.log", "ab") as log:
        subprocess.run(
            command, cwd=folder / "runtime", env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True
        )


def ask_to_stop(journal: dict[str, dict[str, Any]]) -> None:
    entry = journal.get("runner")
    if entry and entry["boot"] == processes.boot_id():
        processes.send(entry["pid"], entry["started"], STOP_SIGNAL)
