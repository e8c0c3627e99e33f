"""The agent's process: one per home, put together here."""

import asyncio
import contextlib
import ctypes
import fcntl
import logging
import logging.handlers
import os
import signal
import socket
import sys

import uvicorn
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from ..agent import retention
from ..agent.attempts.supervisor import Supervisor
from ..agent.context import Context
from ..agent.metrics.rows import Telemetry
from ..agent.metrics.server import MetricsServer
from ..agent.notify.daily_digest import Routine
from ..agent.notify.outbox import Outbox
from ..agent.requests import Requests
from ..diagnosis import catalog
from ..home.ownership import Ownership
from ..home.paths import Home
from ..model.errors import UserError
from ..settings import config
from ..store import open_home
from . import app
from .responses import Parts

_log = logging.getLogger(__name__)
_M_ARENA_MAX = -8


class _Server(uvicorn.Server):
    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, which is most of what an idle agent would cost."""
        while not self.should_exit:
            await asyncio.sleep(0.4)


def run(home: Home, detached: bool) -> None:
    home.prepare()
    os.umask(0o022)
    with open(home.agent_lock, "a") as lock:
        try:
            # A POSIX lock, unlike flock, is not inherited by a child that is half-way through starting.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(f"An agent is already running for {home.state}. See `trainmedic agent status`.") from None
        except OSError as error:
            raise UserError(
                f"{home.state} takes no locks ({error.strerror}). Set TRAINMEDIC_HOME to another disk."
            ) from None
        ownership = Ownership(home) if home.is_shared else None
        try:
            _set_up_logging(home, detached)
            asyncio.run(_serve(home, ownership))
        finally:
            if ownership:
                ownership.give_up()
    logging.shutdown()
    os._exit(0)  # a stalled device reader must not keep us; every step is safe to be cut off


def _set_up_logging(home: Home, detached: bool) -> None:
    os.close(os.open(home.agent_log, os.O_CREAT | os.O_WRONLY, 0o600))
    handlers: list[logging.Handler] = [logging.handlers.RotatingFileHandler(home.agent_log, "a", 5 << 20, 2, "utf-8")]
    if not detached:
        handlers.append(logging.StreamHandler(sys.stderr))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.raiseExceptions = False
    for name in ("apscheduler", "alembic", "uvicorn"):
        logging.getLogger(name).setLevel(logging.ERROR)


def _keep_memory_small(context: Context) -> None:
    """glibc would keep a heap for each of our threads, and whatever reading one large log has taken."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_ARENA_MAX, 1)
        context.every(20, lambda: libc.malloc_trim(0))


async def _serve(home: Home, ownership: Ownership | None) -> None:
    scheduler = AsyncIOScheduler(
        timezone="UTC",
        executors={"default": ThreadPoolExecutor(64)},
        job_defaults={"misfire_grace_time": None, "coalesce": True},  # by default a late timer is dropped
    )
    database, problem = open_home.open_for(home, config.load(home.config).database_url)
    context = Context(home, database, scheduler)
    outbox = Outbox(context)
    if problem:
        context.report("database", problem)
        outbox.announce(problem)
    supervisor = Supervisor(context, outbox, lambda: telemetry.devices())
    telemetry: Telemetry = Telemetry(context, outbox, supervisor.following)
    metrics = MetricsServer(context, telemetry.rows)
    api = app.create(Parts(context, supervisor, Requests(context, supervisor), outbox, metrics))
    server = _Server(uvicorn.Config(api, log_config=None, access_log=False, timeout_graceful_shutdown=3))

    def check_up() -> None:
        metrics.listen()
        if not home.agent_lock.exists():  # the home was deleted, and nobody can reach us any more
            server.should_exit = True
        if ownership and not ownership.renew():
            _log.error("another machine's agent has taken this home over")
            os._exit(1)

    context.later(0, catalog.built_in)  # so that the first restart does not wait for it
    context.later(0, catalog.categories)
    metrics.listen()
    telemetry.start()
    supervisor.adopt()
    context.every(2, check_up)
    context.every(30, outbox.wake)
    _keep_memory_small(context)
    routine = Routine(context, supervisor, outbox)
    context.every(2, routine.heartbeat)
    context.every(5, routine.daily_digest)
    context.every(3600, lambda: retention.on_schedule(context, supervisor))
    scheduler.start()
    context.follow_the_clock()
    with socket.socket(socket.AF_UNIX) as listener:
        with home.socket_address() as address:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(address)
            listener.bind(address)
            os.chmod(address, 0o600)
        _log.info("agent %s started; metrics: %s", os.getpid(), metrics.url or "off")
        signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again once it has shut down
        with contextlib.suppress(KeyboardInterrupt):
            await server.serve([listener])
