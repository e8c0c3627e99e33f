"""The agent's process: one per home, put together here."""

import asyncio
import contextlib
import fcntl
import logging
import logging.handlers
import os
import socket
import sys

import uvicorn
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from trainmedic.supervisord import api
from trainmedic.supervisord.agent.context import Context
from trainmedic.supervisord.agent.metrics_server import MetricsServer
from trainmedic.supervisord.agent.outbox import Outbox
from trainmedic.supervisord.agent.routine import Routine
from trainmedic.supervisord.agent.supervisor import Supervisor
from trainmedic.supervisord.agent.telemetry import Telemetry
from trainmedic.supervisord.diagnosis import catalog
from trainmedic.supervisord.errors import UserError
from trainmedic.supervisord.home import Home
from trainmedic.supervisord.store.database import Database

_log = logging.getLogger(__name__)


def run(home: Home, detached: bool) -> None:
    home.prepare()
    os.umask(0o022)
    with open(home.agent_lock, "a") as lock:
        try:
            # A POSIX lock, unlike flock, is not inherited by a child that is half-way through starting.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(f"An agent is already running for {home.state}. See `trainmedic agent status`.") from None
        _set_up_logging(home, detached)
        asyncio.run(_serve(home))


def _set_up_logging(home: Home, detached: bool) -> None:
    os.close(os.open(home.agent_log, os.O_CREAT | os.O_WRONLY, 0o600))
    handlers: list[logging.Handler] = [logging.handlers.RotatingFileHandler(home.agent_log, "a", 5 << 20, 2, "utf-8")]
    if not detached:
        handlers.append(logging.StreamHandler(sys.stderr))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.raiseExceptions = False
    for name in ("apscheduler", "alembic", "uvicorn"):
        logging.getLogger(name).setLevel(logging.ERROR)


async def _serve(home: Home) -> None:
    scheduler = AsyncIOScheduler(
        timezone="UTC",
        executors={"default": ThreadPoolExecutor(64)},
        job_defaults={"misfire_grace_time": None, "coalesce": True},  # by default a late timer is dropped
    )
    context = Context(home, Database(home.database), scheduler)
    outbox = Outbox(context)
    supervisor = Supervisor(context, outbox, lambda: telemetry.devices())
    telemetry: Telemetry = Telemetry(context, outbox, supervisor.following)
    metrics = MetricsServer(context, telemetry.rows)
    app = api.create(context, supervisor, outbox, metrics)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3))

    def check_up() -> None:
        metrics.listen()
        if not home.agent_lock.exists():  # the home was deleted, and nobody can reach us any more
            server.should_exit = True

    context.later(0, catalog.built_in)  # so that the first restart does not wait for it
    context.later(0, catalog.categories)
    metrics.listen()
    telemetry.start()
    supervisor.adopt()
    context.every(2, check_up)
    context.every(30, outbox.wake)
    routine = Routine(context, supervisor, outbox)
    context.every(2, routine.heartbeat)
    context.every(5, routine.daily_digest)
    scheduler.start()
    with socket.socket(socket.AF_UNIX) as listener:
        with home.socket_address() as address:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(address)
            listener.bind(address)
            os.chmod(address, 0o600)
        _log.info("agent %s started; metrics: %s", os.getpid(), metrics.url or "off")
        with contextlib.suppress(KeyboardInterrupt):
            await server.serve([listener])
    logging.shutdown()
    os._exit(0)  # a stalled device reader must not keep us; every step is safe to be cut off
