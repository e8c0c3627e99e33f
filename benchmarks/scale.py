"""One real agent that follows synthetic spools, with a step a second on each rank and a scrape every 15 s."""

import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil
from harness import ask, home, until

from trainmedic.client import Client
from trainmedic.exporters.protocol import journal, layout, orders
from trainmedic.exporters.protocol.journal import Exit
from trainmedic.supervisord.spool.nodes import GRACE_SECONDS

SECONDS = 30
SLURM = {
    "sbatch": 'for script; do :; done; echo "$$|RUNNING|None|$script" >> $TRAINMEDIC_HOME/queue; echo $$',
    "squeue": "cat $TRAINMEDIC_HOME/queue",
    "scancel": 'sed -i "/^$1|/d" $TRAINMEDIC_HOME/queue',
}


def measure(folder: Path, jobs: int, nodes: int) -> None:
    for name, script in SLURM.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    client = Client()
    ids = [
        client.submit("true", slurm=True, nodes=nodes, env={"PATH": f"{folder}:{os.defpath}"})["id"]
        for _ in range(jobs)
    ]
    attempts, status = [folder / "jobs" / job / "attempt-1" for job in ids], ask("agent", "status")
    writer = subprocess.Popen([sys.executable, Path(__file__).with_name("synthetic_cluster.py"), str(nodes), *attempts])
    try:
        until(lambda: (job := client.job(ids[-1]))["step"] and job["step"] > 5 and len(job["ranks"]) == 8 * nodes, 2)
        agent, began, peak = psutil.Process(status["pid"]), time.monotonic(), 0
        spent = sum(agent.cpu_times()[:2])
        for _ in range(SECONDS // 15):
            urllib.request.urlopen(
                urllib.request.Request(status["metrics_url"], headers={"Accept-Encoding": "gzip"})
            ).read()
            time.sleep(15)
        cores = (sum(agent.cpu_times()[:2]) - spent) / (time.monotonic() - began)
        delays = []
        for attempt in attempts[-5:]:
            journal.append(str(attempt / layout.node_name(nodes - 1)), Exit(-9))
            died = time.monotonic()
            until(lambda: orders.is_ordered_to_stop(str(attempt)), 0.02)  # noqa: B023
            delays.append(time.monotonic() - died - GRACE_SECONDS)
        peak = int(Path(f"/proc/{agent.pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1000
        ranks = jobs * nodes * 8
        print(
            f"{jobs} jobs, {jobs * nodes} nodes, {ranks} ranks: {cores:.0%} of a core ({cores / ranks * 1e6:.0f} us a "
            f"rank and second), {peak} MB; a death is noticed within {max(delays):.1f} s",
            flush=True,
        )
    finally:
        writer.kill()
        (folder / "queue").write_text("")
        for job in ids:
            client.cancel(job)


if __name__ == "__main__":
    for size in ((1, 128), (1, 256), (1, 512), (200, 2)):
        with home() as made:
            measure(made, *size)
