"""The routes about the agent, its devices and its alerts."""

import dataclasses
import os
from typing import Annotated, cast

import sqlalchemy
from fastapi import APIRouter, Query, Response

from ... import __version__
from ...exporters.protocol.devices import Device
from ..agent import retention
from ..agent.queue import inventory
from ..store.tables import Job
from . import bodies, schemas, slow_disks
from .responses import TheAgent, answer

router = APIRouter(prefix="/v1")


@router.get("/agent", response_model=schemas.Agent)
def status(agent: TheAgent, disk: bool = False) -> Response:
    context = agent.context
    config, active, backlogs, trouble = context.config, 0, {}, []
    try:
        with context.database.transaction() as session:
            active = session.scalar(sqlalchemy.select(sqlalchemy.func.count()).where(Job.ended.is_(None))) or 0
        backlogs = agent.outbox.backlogs() if config.channels else {}
    except sqlalchemy.exc.DBAPIError as error:  # `agent stop` needs the pid most of all then
        trouble = [f"The agent cannot use its database: {error.orig}. Running jobs go on."]
    found = schemas.Agent(
        running=True,
        pid=os.getpid(),
        version=__version__,
        home=str(context.home.state),
        database=context.database.name,
        metrics_url=agent.metrics.url,
        active_jobs=active,
        held_bytes=slow_disks.unless_stalled(0, agent.supervisor.holdings.total) if disk else None,
        channels={name: {"pending": pending, "refused": refused} for name, (pending, refused) in backlogs.items()},
        problems=[*context.problems.values(), *trouble],
        config_error=context.config_error,
    )
    return answer(schemas.Agent, found)


@router.get("/gpus", response_model=list[schemas.Gpu])
def gpus(agent: TheAgent) -> Response:
    with agent.context.database.transaction() as session:
        cordons, jobs = inventory.cordoned(session), inventory.held(session)
    found = [_gpu(device, jobs.get(device.uuid), cordons.get(device.uuid)) for device in agent.supervisor.devices()]
    return answer(list[schemas.Gpu], found)


def _gpu(device: Device, job: int | None, why_cordoned: str | None) -> schemas.Gpu:
    values = device.values
    usual: schemas.GpuState = "held" if job else "free" if device.is_idle else "busy" if values.get("up") else "down"
    return schemas.Gpu(
        index=device.index,
        uuid=device.uuid,
        model=device.model,
        job=str(job) if job else None,
        state=usual if why_cordoned is None else "cordoned",
        cordoned=why_cordoned is not None,
        reason=why_cordoned,
        pids=sorted(device.processes),
        utilization_ratio=values.get("utilization_ratio"),
        memory_used_bytes=values.get("memory_used_bytes"),
        memory_total_bytes=values.get("memory_total_bytes"),
        temperature_celsius=values.get("temperature_celsius"),
    )


@router.post("/gpus/cordon", response_model=list[schemas.Gpu])
def cordon(agent: TheAgent, body: bodies.CordonChange) -> Response:
    with agent.context.database.transaction() as session:
        for uuid in [inventory.find(session, agent.supervisor.devices(), name) for name in body.devices]:
            inventory.set_cordon(session, uuid, body.reason)
    agent.supervisor.admit()
    return gpus(agent)


@router.post("/clean", response_model=schemas.Cleaned)
def clean(agent: TheAgent, body: bodies.Clean | None = None) -> Response:
    body = body or bodies.Clean()
    if body.links:
        done = retention.free_links(agent.context, agent.supervisor, body.logs_seconds or 0, body.dry_run)
    else:
        done = retention.clean(agent.context, body.logs_seconds, body.jobs_seconds, body.dry_run)
    jobs, logs, links = ([str(job) for job in ids] for ids in (done.jobs, done.logs, done.links))
    return answer(
        schemas.Cleaned, schemas.Cleaned(jobs=jobs, logs=logs, links=links, bytes=done.bytes, dry_run=body.dry_run)
    )


@router.get("/alerts", response_model=list[schemas.Alert])
def alerts(agent: TheAgent, limit: Annotated[int, Query(ge=1, le=10**9)] = 50) -> Response:
    found = [
        {"channel": row.channel, "state": row.state, "tries": row.tries, "error": row.error}
        | dataclasses.asdict(dataclasses.replace(row.message, plot=None))
        for row in agent.outbox.newest(limit)
    ]
    return answer(list[schemas.Alert], cast(list[schemas.Alert], found))


@router.post("/alerts/test", response_model=list[schemas.AlertTest])
def try_alerts(agent: TheAgent, channel: str | None = None) -> Response:
    results = [
        schemas.AlertTest(channel=each.name, type=each.kind, ok=not failure, error=failure.reason if failure else None)
        for each, failure in agent.outbox.test(channel)
    ]
    return answer(list[schemas.AlertTest], results)
