"""How every route answers, and what it is given."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Request, Response

from ..agent.attempts.supervisor import Supervisor
from ..agent.context import Context
from ..agent.metrics.server import MetricsServer
from ..agent.notify.outbox import Outbox
from ..agent.requests import Requests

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
