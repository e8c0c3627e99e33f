"""The routes about jobs. A job is named by its id, or by its name."""

import datetime
import time
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Response
from pydantic import WithJsonSchema
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from ..agent.attempts import stacks
from ..model.errors import UserError
from ..model.lifecycle import JobState
from ..settings import job_options
from ..settings.toml_file import Table
from ..store.database import find_job
from ..store.tables import Job
from . import job_views, schemas
from .responses import Agent, Language, answer

router = APIRouter(prefix="/v1/jobs")
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_TYPES |= {datetime.datetime: "string", datetime.time: "string"}


def _schema(kinds: dict[str, type | tuple[type, ...]], *required: str) -> WithJsonSchema:
    """These are checked by our own code, as pydantic would refuse paths that are not valid Unicode."""
    types = {
        key: sorted({_TYPES[k] for k in (kind if isinstance(kind, tuple) else [kind])}) for key, kind in kinds.items()
    }
    properties = {key: {"type": names} for key, names in types.items()}
    return WithJsonSchema({"type": "object", "properties": properties, "required": list(required)})


def _detail(agent: Agent, job: str | int, language: Language, brief: bool) -> dict[str, Any]:
    found = agent.supervisor.load(job)
    following, waits_for = agent.supervisor.following.get(found.id), agent.supervisor.waits_for(found)
    return job_views.detail(agent.context.home, found, following, waits_for, agent.spoken(language), brief)


@router.post("", response_model=schemas.Submitted)
def submit(
    agent: Agent,
    key: Annotated[
        str, Body(pattern=r"^[\w-]{12,64}$", description="Random. A repeat with the same key makes no job.")
    ],
    job: Annotated[dict[str, Any], _schema(job_options.OPTIONS, "command", "cwd"), Body()],
    shell: Annotated[dict[str, Any], _schema(job_options.SHELL, *job_options.SHELL_NEEDS), Body()],
    language: Language = None,
) -> Response:
    job_id, warnings = agent.requests.submit(
        key, job_options.from_table(Table(job, "", [])), job_options.shell_from(shell)
    )
    said = [warning.get(agent.spoken(language)) for warning in warnings]
    return answer(_detail(agent, job_id, language, True) | {"warnings": said})


@router.get("", response_model=list[schemas.Summary])
def jobs(
    agent: Agent, limit: Annotated[int | None, Query(ge=0, le=10**9)] = None, language: Language = None
) -> Response:
    """Every job that has not ended, and the newest of the others up to `limit` in all."""
    supervisor, query = agent.supervisor, select(Job).options(selectinload(Job.attempts)).order_by(Job.id.desc())
    with agent.context.database.transaction() as session:
        found = list(session.scalars(query.where(Job.ended.is_(None))))
        room = None if limit is None else max(limit - len(found), 0)
        found += session.scalars(query.where(Job.id.in_(_newest(room))))
    found.sort(key=lambda job: job.id)
    home, spoken = agent.context.home, agent.spoken(language)
    return answer(
        [
            job_views.summary(home, job, supervisor.following.get(job.id), supervisor.waits_for(job), spoken)
            for job in found
        ]
    )


def _newest(count: int | None) -> Any:
    return select(Job.id).where(Job.ended.is_not(None)).order_by(Job.ended.desc()).limit(count)


@router.post("/{job:path}/cancel", response_model=schemas.Brief)
def cancel(agent: Agent, job: str, force: bool = False) -> Response:
    """Answers at once. The state changes when the job's processes are gone."""
    return show(agent, str(agent.requests.cancel(job, force)), brief=True)


@router.post("/{job:path}/unschedule", response_model=schemas.Brief)
def unschedule(agent: Agent, job: str) -> Response:
    return show(agent, str(agent.requests.unschedule(job)), brief=True)


@router.post("/{job:path}/restart", response_model=schemas.Brief)
def restart(
    agent: Agent,
    job: str,
    lr_scale: Annotated[float | None, Body(gt=0, allow_inf_nan=False)] = None,
    from_scratch: Annotated[bool, Body()] = False,
    options: Annotated[dict[str, Any] | None, Body(description="resume_with, resumes_itself")] = None,
) -> Response:
    changes = Table(options or {}, "", [])
    changes.check({key: job_options.OPTIONS[key] for key in ("resume_with", "resumes_itself")})
    job_options.check_resume_with(changes)
    return show(agent, str(agent.requests.restart(job, lr_scale, from_scratch, changes.values)), brief=True)


@router.post("/{job:path}/undo", response_model=schemas.Undone)
def undo(agent: Agent, job: str) -> Response:
    """Puts back every file that the job's rollbacks moved."""
    return answer(agent.requests.undo(job))


@router.post("/{job:path}/mute", response_model=schemas.Brief)
def mute(agent: Agent, job: str, seconds: Annotated[float, Body(embed=True, ge=0)]) -> Response:
    with agent.context.database.transaction() as session:
        find_job(session, job).muted_until = time.time() + min(seconds, 1e9)
    return show(agent, job, brief=True)


@router.get("/{job:path}/stacks", response_model=dict[str, Any])
def take_stacks(agent: Agent, job: str, language: Language = None) -> Response:
    found = agent.supervisor.load(job)
    if found.state != JobState.RUNNING or found.id not in agent.supervisor.following:
        raise UserError(f"Job {found.id} is not running ({found.state}). `trainmedic show {found.id}` has its story.")
    taken = stacks.now(agent.supervisor.following[found.id], agent.spoken(language))
    return answer(agent.context.home.secrets(found.id).mask_within(taken))


@router.get("/{job:path}/curves", response_model=schemas.Curves)
def curves(agent: Agent, job: str) -> Response:
    with agent.context.database.transaction() as session:
        found = find_job(session, job)
        return answer(job_views.curves(found, agent.supervisor.following.get(found.id)))


@router.get("/{job:path}", response_model=schemas.Job)
def show(agent: Agent, job: str, language: Language = None, brief: bool = False) -> Response:
    return answer(_detail(agent, job, language, brief))
