"""Restart time and goodput beside torchrun, Supervisor and ft_launcher: python benchmarks/restart.py [NAME...]

A peer that is not on PATH is left out. Each polls as fast as it can be told to.
"""

import contextlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
JOB = str(Path(__file__).resolve().with_name("faulty_job.py"))
LOCAL = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--monitor-interval=0.01"]
# Far enough apart for a standby to have warmed up on a small machine.
KILLS = ["--faults", "kill@115,kill@225,kill@335", "--steps", "340"]
MIXED = ["--faults", "kill@75,hang@155,oom@235,diverge@255", "--steps", "330"]
PATIENCE = 150


def commands(folder: Path, job: list[str]) -> dict[str, list[str]]:
    torchrun = [str(BIN / "torchrun"), *LOCAL, JOB, *job]
    (folder / "supervisord.conf").write_text(
        f"[supervisord]\nnodaemon=true\nchildlogdir={folder}\n[program:job]\ncommand={shlex.join(torchrun)}\n"
        "startsecs=0\nautorestart=unexpected\n"
    )
    ours = [str(BIN / "trainmedic"), "run", "--resumes-itself"]
    return {
        "torchrun": [str(BIN / "torchrun"), *LOCAL, "--max-restarts=8", JOB, *job],
        "supervisor": ["supervisord", "-c", "supervisord.conf"],
        "ft_launcher": ["ft_launcher", *LOCAL, "--max-restarts=8", "--ft-workload-check-interval=1", JOB, *job],
        "cold": [*ours, "--", *torchrun],
        "standby": [*ours, "--standby", "--", *torchrun],
    }


def run(name: str, job: list[str]) -> list[tuple[str, float]]:
    """The job's events, once it has ended, been given up on, or made no step for a while."""
    with tempfile.TemporaryDirectory() as where:
        folder = Path(where)
        (folder / "events").touch()
        (folder / "config.toml").write_text('[metrics]\nlisten = "off"\n[policy.default]\nbackoff = 0\n')
        env = {**os.environ, "TRAINMEDIC_HOME": where, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        if name in ("torchrun", "ft_launcher"):  # or their new ranks may dial the old ones
            env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(commands(folder, job)[name], cwd=folder, env=env, **quiet)
        began = time.time()
        while process.poll() is None and time.time() < began + PATIENCE:
            time.sleep(0.5)
            if name == "supervisor" and (folder / "events").read_text().count("ed "):
                break
        for other in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if other.environ().get("TRAINMEDIC_HOME") == where:
                    other.kill()
        process.wait()
        return [(line.split()[0], float(line.split()[1])) for line in (folder / "events").read_text().splitlines()]


def restart_times(events: list[tuple[str, float]]) -> list[float]:
    steps = [when for event, when in events if event == "step"]
    # The surviving rank may still log the step before the kill.
    gaps = [next((t - when for t in steps if t > when + 0.05), None) for event, when in events if event == "kill"]
    return [gap for gap in gaps if gap]


def main(names: list[str]) -> None:
    programs = {"supervisor": "supervisord", "ft_launcher": "ft_launcher"}
    for name in names or ["torchrun", "supervisor", "ft_launcher", "cold", "standby"]:
        if name in programs and not shutil.which(programs[name]):
            print(f"{name:12} is not installed")
            continue
        times = restart_times(run(name, KILLS))
        line = f"{name:12} restart {statistics.median(times or [float('nan')]):5.2f} s of {len(times)}"
        events = run(name, MIXED)
        if events and events[-1][0] == "finished":
            line += f"; mixed: finished, goodput {int(MIXED[-1]) * 0.1 / (events[-1][1] - events[0][1]):.0%}"
        else:
            line += "; mixed: not finished"
        print(line, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
