"""This machine's devices: which are cordoned, which a job holds, and which are free."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from ....exporters.devices.selection import named
from ....exporters.protocol.devices import Device
from ...model.errors import UserError
from ...store.tables import Attempt, Cordon, Job
from ...text.formats import printable


def cordoned(session: Session) -> dict[str, str]:
    """UUID -> why"""
    return {cordon.uuid: cordon.reason for cordon in session.scalars(select(Cordon))}


def held(session: Session) -> dict[str, int]:
    """UUID -> job. A job holds its devices between its attempts too."""
    query = select(Attempt).join(Job).where(Job.ended.is_(None), Attempt.ended.is_(None))
    return {uuid: attempt.job_id for attempt in session.scalars(query) for uuid in attempt.plan.get("gpus", ())}


def free(session: Session, devices: Sequence[Device]) -> list[Device]:
    taken = {*cordoned(session), *held(session)} if devices else set()
    return [device for device in devices if device.is_idle and device.uuid not in taken]


def set_cordon(session: Session, uuid: str, reason: str | None) -> None:
    """None lifts it."""
    if reason is not None:
        session.merge(Cordon(uuid=uuid, reason=printable(reason)[:500], time=time.time()))
    elif cordon := session.get(Cordon, uuid):
        session.delete(cordon)


def find(session: Session, devices: Sequence[Device], name: str) -> str:
    """The UUID. A cordoned device may have left the machine since."""
    found = [device.uuid for device in named(devices, name)] or [uuid for uuid in cordoned(session) if uuid == name]
    if len(found) != 1:
        raise UserError(f"{name!r} does not name one device. Give an index or a UUID from `trainmedic gpus`.")
    return found[0]


def listing(session: Session, devices: Sequence[Device]) -> list[dict[str, Any]]:
    cordons, jobs, rows = cordoned(session), held(session), []
    for device in devices:
        job, why = jobs.get(device.uuid), cordons.get(device.uuid)
        usual = "held" if job else "free" if device.is_idle else "busy" if device.values.get("up") else "down"
        row = {"index": device.index, "uuid": device.uuid, "model": device.model, "job": job and str(job)}
        row |= {"state": usual if why is None else "cordoned", "cordoned": why is not None, "reason": why}
        readings = ("utilization_ratio", "memory_used_bytes", "memory_total_bytes", "temperature_celsius")
        rows.append(row | {"pids": sorted(device.processes)} | {name: device.values.get(name) for name in readings})
    return rows
