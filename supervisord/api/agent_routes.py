"""The routes about the agent, its devices and its alerts."""

import os
from typing import Annotated, Any

import sqlalchemy
from fastapi import APIRouter, Body, Query, Response

from ... import __version__
from ..agent import retention
from ..agent.queue import inventory
from ..store.tables import Job
from . import schemas
from .responses import Agent, answer

router = APIRouter(prefix="/v1")
Age = Annotated[float | None, Body(ge=0)]


@router.get("/agent", response_model=schemas.Agent)
def status(agent: Agent) -> Response:
    context = agent.context
    config, active, channels = context.config, 0, {}
    try:
        with context.database.transaction() as session:
            active = session.scalar(sqlalchemy.select(sqlalchemy.func.count()).where(Job.ended.is_(None))) or 0
        channels, trouble = agent.outbox.counts() if config.channels else {}, []
    except sqlalchemy.exc.DBAPIError as error:  # `agent stop` needs the pid most of all then
        trouble = [f"The agent cannot use its database: {error.orig}. Running jobs go on."]
    return answer(
        {
            "running": True,
            "pid": os.getpid(),
            "version": __version__,
            "home": str(context.home.state),
            "database": context.database.name,
            "metrics_url": agent.metrics.url,
            "active_jobs": active,
            "channels": channels,
            "problems": [*context.problems.values(), *trouble],
        }
    )


@router.get("/gpus", response_model=list[schemas.Gpu])
def gpus(agent: Agent) -> Response:
    with agent.context.database.transaction() as session:
        return answer(inventory.listing(session, agent.supervisor.devices()))


@router.post("/gpus/cordon", response_model=list[schemas.Gpu])
def cordon(
    agent: Agent, devices: Annotated[list[str], Body()], reason: Annotated[str | None, Body()] = None
) -> Response:
    """By index or UUID. Without a reason, their cordon is lifted."""
    with agent.context.database.transaction() as session:
        for uuid in [inventory.find(session, agent.supervisor.devices(), name) for name in devices]:
            inventory.set_cordon(session, uuid, reason)
    agent.supervisor.admit()
    return gpus(agent)


@router.post("/clean", response_model=schemas.Cleaned)
def clean(
    agent: Agent,
    logs_seconds: Age = None,
    jobs_seconds: Age = None,
    dry_run: Annotated[bool, Body()] = False,
    links: Annotated[bool, Body()] = False,
) -> Response:
    """With `links`, only the links to checkpoints are removed, of jobs that ended `logs_seconds` ago."""
    if links:
        return answer(retention.free_links(agent.context, agent.supervisor, logs_seconds or 0, dry_run))
    return answer(retention.clean(agent.context, agent.supervisor, logs_seconds, jobs_seconds, dry_run))


@router.get("/alerts", response_model=list[dict[str, Any]])
def alerts(agent: Agent, limit: Annotated[int, Query(ge=1, le=10**9)] = 50) -> Response:
    return answer(agent.outbox.newest(limit))


@router.post("/alerts/test", response_model=list[dict[str, Any]])
def try_alerts(agent: Agent, channel: str | None = None) -> Response:
    return answer(agent.outbox.test(channel))
