"""Running a command under the probe alone, and collecting its records."""

import os
import socket
import subprocess
import threading

from support.harness import BIN, JOBS, PATIENCE, SITE
from trainmedic.exporters.protocol import layout, records
from trainmedic.exporters.protocol.orders import Launch, ProbeSettings
from trainmedic.supervisord.executors import runtime


def probed(folder, command, env=None, **settings):
    """Returns the records and the output."""
    pipe = folder / layout.PROBE_PIPE
    os.mkfifo(pipe)
    runtime.prepare(
        folder, Launch(command=[]), ProbeSettings(**{"host": socket.gethostname(), "pipe": str(pipe), **settings}), {}
    )
    variables = {"PATH": f"{BIN}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    variables |= {
        "PYTHONPATH": f"{runtime.site_folder(folder)}:{JOBS}:{SITE}",
        "CUDA_VISIBLE_DEVICES": "",
        **(env or {}),
    }
    held_open, data = os.open(pipe, os.O_RDWR), []
    with open(pipe, "rb") as reader:
        thread = threading.Thread(target=lambda: data.append(reader.read()), daemon=True)
        thread.start()
        try:
            options = {"capture_output": True, "text": True, "timeout": 2 * PATIENCE}
            done = subprocess.run(command, cwd=folder, env=os.environ | variables, **options)
        finally:
            os.close(held_open)
        thread.join()
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return records.decoder().feed(data[0]), done.stdout
