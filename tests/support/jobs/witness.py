"""A job that writes down what is done to it: witness.py FOLDER STEPS STEP_TO_DIE_AT..."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder, steps, deaths = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]


def note(what):
    with open(folder / "events", "a") as events:
        events.write(f"{what} {os.environ['TRAINMEDIC_ATTEMPT']}\n")


lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR)
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    note("overlap")
# Like a rank under torchrun: it has a session of its own, outlives its parent, and holds what the next attempt needs.
rank = subprocess.Popen(["sleep", "9999"], start_new_session=True, pass_fds=[lock])
signal.signal(signal.SIGTERM, lambda *_: (note("terminated"), os._exit(143)))
note("started")
for step in range(len(list(folder.glob("*.ckpt"))) + 1, steps + 1):
    print(f"working on {step} with token={os.environ['SECRET']}", "." * 500)
    time.sleep(0.1)
    with open(folder / f"{step}.ckpt", "x") as checkpoint:
        checkpoint.write("work")
    if str(step) in deaths:
        os.kill(os.getpid(), signal.SIGKILL)
rank.kill()
note("finished")
