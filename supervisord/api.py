"""The HTTP API on the agent's unix socket."""

import json
import os
import time
from typing import Annotated, Any, Literal

import sqlalchemy
from fastapi import Body, FastAPI, Query, Request, Response
from sqlalchemy.orm import selectinload

import trainmedic
from trainmedic.supervisord import lifecycle, spec
from trainmedic.supervisord.agent import preflight, stacks, views
from trainmedic.supervisord.agent.context import Context
from trainmedic.supervisord.agent.metrics_server import MetricsServer
from trainmedic.supervisord.agent.outbox import Outbox
from trainmedic.supervisord.agent.requests import Requests
from trainmedic.supervisord.agent.supervisor import Supervisor
from trainmedic.supervisord.errors import NotFoundError, UserError
from trainmedic.supervisord.store.database import find_job
from trainmedic.supervisord.store.models import Job
from trainmedic.supervisord.tomlfile import Table

Language = Literal["en", "zh"] | None
Document = Annotated[dict[str, Any], Body()]


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, because paths and arguments need not be valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, UserError):
        return _json({"error": str(error)}, 404 if isinstance(error, NotFoundError) else 400)
    cause = getattr(error, "orig", error)
    return _json({"error": f"The agent cannot use its disk or database: {cause}. Running jobs go on."}, 503)


def create(context: Context, supervisor: Supervisor, outbox: Outbox, metrics: MetricsServer) -> FastAPI:
    app = FastAPI(title="trainmedic", version=trainmedic.__version__, docs_url=None, redoc_url=None)
    requests = Requests(context, supervisor)
    for kind in (UserError, OSError, sqlalchemy.exc.DatabaseError):
        app.add_exception_handler(kind, _explain)

    def spoken(asked: Language) -> str:
        return context.config.language or asked or "en"

    def detail(job: str, language: Language, brief: bool) -> dict[str, Any]:
        found = supervisor.load(job)
        return views.detail(context.home, found, supervisor.following.get(found.id), spoken(language), brief)

    @app.get("/v1/agent")
    def agent() -> Response:
        config = context.config
        with context.database.transaction() as session:
            active = session.scalar(sqlalchemy.select(sqlalchemy.func.count()).where(Job.state.not_in(lifecycle.ENDED)))
        return _json(
            {
                "running": True,
                "pid": os.getpid(),
                "version": trainmedic.__version__,
                "home": str(context.home.state),
                "metrics_url": metrics.url,
                "active_jobs": active,
                "channels": outbox.counts() if config.channels else {},
                "problems": list(context.problems.values()),
            }
        )

    @app.post("/v1/jobs")
    def submit(body: Document, language: Language = None) -> Response:
        job, shell = spec.from_table(Table(body["job"], "", [])), spec.Shell(**body["shell"])
        warnings = [text.get(spoken(language)) for text in preflight.warnings(job, shell, supervisor.devices())]
        return _json(detail(str(requests.submit(body["key"], job, shell)), language, True) | {"warnings": warnings})

    @app.get("/v1/jobs")
    def jobs(limit: Annotated[int | None, Query(ge=1)] = None) -> Response:
        query = (
            sqlalchemy.select(Job).options(selectinload(Job.attempts)).order_by(Job.ended.is_not(None), Job.id.desc())
        )
        with context.database.transaction() as session:
            found = sorted(session.scalars(query.limit(limit)), key=lambda job: job.id)
        return _json([views.summary(job, supervisor.following.get(job.id)) for job in found])

    @app.post("/v1/jobs/{job:path}/cancel")
    def cancel(job: str) -> Response:
        return show(str(requests.cancel(job)), brief=True)

    @app.post("/v1/jobs/{job:path}/restart")
    def restart(job: str, body: Document) -> Response:
        changes = Table(body.get("options", {}), "", [])
        changes.check({key: spec.OPTIONS[key] for key in ("resume_with", "resumes_itself")})
        spec.check_resume_with(changes)
        job_id = requests.restart(job, body.get("lr_scale"), body.get("from_scratch", False), dict(changes.values))
        return show(str(job_id), brief=True)

    @app.post("/v1/jobs/{job:path}/mute")
    def mute(job: str, seconds: Annotated[float, Body(embed=True, ge=0)]) -> Response:
        with context.database.transaction() as session:
            find_job(session, job).muted_until = time.time() + min(seconds, 1e9)
        return show(job, brief=True)

    @app.get("/v1/jobs/{job:path}/stacks")
    def take_stacks(job: str, language: Language = None) -> Response:
        found = supervisor.load(job)
        if found.state != lifecycle.RUNNING or found.id not in supervisor.following:
            raise UserError(
                f"Job {found.id} is not running ({found.state}). `trainmedic show {found.id}` has its story."
            )
        return _json(stacks.now(supervisor.following[found.id], spoken(language)))

    @app.get("/v1/jobs/{job:path}")
    def show(job: str, language: Language = None, brief: bool = False) -> Response:
        return _json(detail(job, language, brief))

    @app.get("/v1/alerts")
    def alerts(limit: Annotated[int, Query(ge=1)] = 50) -> Response:
        return _json(outbox.newest(limit))

    @app.post("/v1/alerts/test")
    def test_alerts(channel: str | None = None) -> Response:
        return _json(outbox.test(channel))

    return app
