"""WeCom's group robots."""

import base64
import hashlib
from typing import Any

from . import robots
from .channel import Channel, Failure, Post
from .message import Message

_LONGEST_BYTES = 4096  # above this it rejects the message, rather than cutting it
_TOO_FREQUENT = (45009, 45033)


def post(message: Message, channel: Channel) -> Post:
    return Post({"msgtype": "markdown", "markdown": {"content": robots.render(message, _LONGEST_BYTES, "\n", "<@{}>")}})


def picture(png_in_base64: str) -> Post:
    digest = hashlib.md5(base64.b64decode(png_in_base64), usedforsecurity=False).hexdigest()
    return Post({"msgtype": "image", "image": {"base64": png_in_base64, "md5": digest}})


def failure_in(answer: dict[str, Any]) -> Failure | None:
    return robots.failure_in(answer, _TOO_FREQUENT, wait=5)  # it takes 20 a minute, so a place soon comes free
