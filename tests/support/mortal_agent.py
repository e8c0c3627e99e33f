"""An agent that is reborn whenever it dies: mortal_agent.py FUSE

Given a number N in the file FUSE, it is killed at the Nth next step of its work: before or after a commit, a
file, a runner, a checkpoint's move or an alert.
"""

import contextlib
import functools
import os
import signal
import sys
from pathlib import Path

import sqlalchemy

from trainmedic.alerts import delivery
from trainmedic.exporters.protocol import journal, orders
from trainmedic.supervisord.api import server
from trainmedic.supervisord.checkpoints import custody, links
from trainmedic.supervisord.diagnosis import catalog
from trainmedic.supervisord.executors import runtime
from trainmedic.supervisord.home.paths import Home
from trainmedic.supervisord.runner import control

fuse, left = Path(sys.argv[1]), []


def step(name):
    with contextlib.suppress(FileNotFoundError, ValueError):
        if not left:
            left.append(int(fuse.read_text()))
        left[0] -= 1
        if left[0] < 0:
            fuse.unlink()
            print(name, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)


def watch(owner, name, matters=lambda *_: True):
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args, **options):
        if not matters(*args):
            return original(*args, **options)
        step(f"before {name}")
        result = original(*args, **options)
        step(f"after {name}")
        return result

    setattr(owner, name, watched)


def writes(_, connection):
    return connection.dbapi_connection.total_changes != connection.info.get(
        "changes", 0
    ) and not connection.info.update(changes=connection.dbapi_connection.total_changes)


watch(sqlalchemy.engine.default.DefaultDialect, "do_commit", writes)
watch(control, "ensure_runner", lambda folder: not any(journal.read(folder)))
watch(custody, "_make")
for module, names in ((runtime, ("copy", "prepare", "release")), (links, ("tidy",)), (delivery, ("send",))):
    for each in names:
        watch(module, each)
watch(orders, "order_to_stop")
catalog.built_in()
while True:
    if not (agent := os.fork()):
        try:
            server.run(Home.find(), detached=True)
        finally:
            os._exit(1)
    os.waitpid(agent, 0)
