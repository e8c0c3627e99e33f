"""How every route answers, and what it is given."""

import functools
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Depends, Request, Response
from pydantic import TypeAdapter

from ..agent.daemon import Agent

T = TypeVar("T")


async def _agent(request: Request) -> Agent:
    agent: Agent = request.app.state.agent
    return agent


TheAgent = Annotated[Agent, Depends(_agent)]


def _language(agent: TheAgent, language: Literal["en", "zh"] | None = None) -> str:
    return agent.context.config.language or language or "en"


Language = Annotated[str, Depends(_language)]
_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def answer(schema: type[T], content: T) -> Response:
    """Checked by pydantic, but not written by it: paths and arguments need not be valid Unicode."""
    _adapter(schema).validate_python(content)
    return Response(json.dumps(content), media_type="application/json")


def refuse(problem: str, status: int) -> Response:
    return Response(json.dumps({"error": problem}), status, media_type="application/json")
