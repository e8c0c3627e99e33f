"""Slack's incoming webhooks."""

import re
from typing import Any

from .channel import Channel, Post
from .message import Message

_SECTION = 3000


def _escape(text: str, limit: int = _SECTION) -> str:
    """Unescaped, `<!channel>` in a log line would ping everyone."""
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped if len(escaped) <= limit else re.sub(r"&\w*$", "", escaped[: limit - 1]) + "…"


def _plain(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "plain_text", "text": _escape(text), "emoji": False}}


def _marked_up(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def post(message: Message, channel: Channel) -> Post:
    blocks = [_plain(message.title)]
    if message.prose():
        blocks.append(_plain("\n".join(message.prose())))
    if message.evidence:
        quoted = _escape("\n".join(message.evidence).replace("`", "'"), _SECTION - 8)
        blocks.append(_marked_up(f"```\n{quoted}\n```"))
    if message.advice:
        blocks.append(_plain("\n".join(message.next_steps())))
    if message.mentions:
        blocks.append(_marked_up(" ".join(f"<@{who}>" for who in message.mentions)))
    if message.link:
        blocks.append(_marked_up(f"<{_escape(message.link)}|{message.link_label}>"))
    return Post({"text": _escape(message.as_text()), "mrkdwn": False, "unfurl_links": False, "blocks": blocks})
