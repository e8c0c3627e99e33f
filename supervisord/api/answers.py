"""How every route answers, and what it is given."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Request, Response

from trainmedic.supervisord.agent.context import Context
from trainmedic.supervisord.agent.metrics_server import MetricsServer
from trainmedic.supervisord.agent.outbox import Outbox
from trainmedic.supervisord.agent.requests import Requests
from trainmedic.supervisord.agent.supervisor import Supervisor

Language = Literal["en", "zh"] | None


@dataclass(frozen=True)
class Parts:
    context: Context
    supervisor: Supervisor
    requests: Requests
    outbox: Outbox
    metrics: MetricsServer

    def spoken(self, asked: Language) -> str:
        return self.context.config.language or asked or "en"


async def _parts(request: Request) -> Any:
    return request.app.state.parts


Agent = Annotated[Parts, Depends(_parts)]


def answer(content: Any, status: int = 200) -> Response:
    """In ASCII, because paths and arguments need not be valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")
