"""Delivering stored alerts: at least once, in order, and each channel by itself."""

import collections
import concurrent.futures
import socket
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from ....alerts import delivery, rate_limit
from ....alerts.channel import CHATS, Channel, Failure, Sent
from ....alerts.message import Message
from ...store.tables import MERGED, PENDING, REFUSED, SENT, Outgoing
from ...text.formats import Text
from ..context import Context

_MOST_MERGED = 2000


def _next_message(session: Session, rows: Sequence[Outgoing], allowance: int) -> tuple[Message, Sequence[Outgoing]]:
    """The oldest alert, or a digest if more are waiting than the channel should get one by one."""
    first = rows[0]
    about_jobs = [(row, Message(**row.message)) for row in rows if row.job_id]
    if first.job_id and len(about_jobs) > min(max(allowance, 1), rate_limit.MOST_SINGLY):
        merged, taken = rate_limit.digest([message for _, message in about_jobs])
        ids = set(map(id, taken))
        return merged, [row for row, message in about_jobs if id(message) in ids]
    earlier = select(Outgoing.thread).where(Outgoing.job_id == (first.job_id or 0), Outgoing.channel == first.channel)
    thread = session.scalars(earlier.where(Outgoing.thread.is_not(None)).order_by(Outgoing.id).limit(1)).first()
    return Message(**{**first.message, "thread": thread}), [first]


class Outbox:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._busy: set[str] = set()  # channels that are being sent to, or waiting to retry
        self._paces: dict[str, rate_limit.Pace] = collections.defaultdict(rate_limit.Pace)
        self._lock = threading.Lock()

    def wake(self) -> None:
        for channel in self._context.config.channels:
            with self._lock:
                if channel.name not in self._busy:
                    self._busy.add(channel.name)
                    self._context.later(0, self._drain, channel.name)

    def _drain(self, name: str) -> None:
        wait: float | None = 5.0  # if the database fails
        try:
            wait = self._send_all(name)
        finally:
            if wait is not None:
                self._context.later(wait, self._drain, name)

    def _send_all(self, name: str) -> float | None:
        """Returns how long to wait before trying again, or None when nothing is left."""
        database, pace = self._context.database, self._paces[name]
        query = select(Outgoing).where(Outgoing.state == PENDING, Outgoing.channel == name).order_by(Outgoing.id)
        while True:
            channel = next((channel for channel in self._context.config.channels if channel.name == name), None)
            is_chat = bool(channel and channel.kind in CHATS)
            with database.transaction() as session:
                rows = session.scalars(query.limit(_MOST_MERGED if is_chat else 1)).all()
                if not rows or channel is None:
                    with self._lock:  # inside the transaction, so that no new row slips in unnoticed
                        self._busy.discard(name)
                    return None
                if is_chat and (wait := pace.wait(time.monotonic())):
                    return wait
                message, rows = _next_message(session, rows, pace.allowance(time.monotonic()))
            result = delivery.send(message, channel)
            failure = result if isinstance(result, Failure) else None
            done = MERGED if message.event == "digest" else SENT
            state = done if not failure else REFUSED if failure.permanent else PENDING
            with database.transaction() as session:
                values = {"tries": Outgoing.tries + 1, "error": failure and failure.reason, "state": state}
                values["thread"] = result.thread if isinstance(result, Sent) else None
                session.execute(update(Outgoing).where(Outgoing.id.in_([row.id for row in rows])).values(values))
            self._note(channel, failure)
            if failure and not failure.permanent:
                return delivery.wait_before_retry(failure, rows[0].tries + 1)
            pace.spend(time.monotonic(), 2 if message.plot else 1)

    def _note(self, channel: Channel, failure: Failure | None) -> None:
        subject = f"channel {channel.name}"
        if failure is None:
            self._context.problems.pop(subject, None)
        else:
            then = "Check its url in the configuration" if failure.permanent else "It will be tried again"
            self._context.report(subject, f"An alert to {channel.name} was not delivered ({failure.reason}). {then}.")

    def announce(self, problem: str) -> None:
        """Trouble of the agent's own."""
        title, key = f"trainmedic on {socket.gethostname()}: {problem}", uuid.uuid4().hex
        with self._context.database.transaction() as session:
            for channel in self._context.config.channels:
                if channel.wants(message := Message(key, "warning", time.time(), title, channel.language)):
                    session.add(Outgoing(channel=channel.name, message=message.to_json()))

    def counts(self) -> dict[str, dict[str, int]]:
        counts = {channel.name: {PENDING: 0, REFUSED: 0} for channel in self._context.config.channels}
        query = select(Outgoing.channel, Outgoing.state, func.count()).where(Outgoing.state.in_((PENDING, REFUSED)))
        with self._context.database.transaction() as session:
            for name, state, count in session.execute(query.group_by(Outgoing.channel, Outgoing.state)):
                counts.setdefault(name, {PENDING: 0, REFUSED: 0})[state] = count
        return counts

    def newest(self, limit: int) -> list[dict[str, Any]]:
        with self._context.database.transaction() as session:
            rows = session.scalars(select(Outgoing).order_by(Outgoing.id.desc()).limit(limit)).all()
        return [
            {
                "channel": row.channel,
                "state": row.state,
                "tries": row.tries,
                "error": row.error,
                **row.message,
                "plot": None,
            }
            for row in reversed(rows)
        ]

    def test(self, only: str | None) -> list[dict[str, Any]]:
        """Straight to every channel, so that the answer says whether it works."""
        host = socket.gethostname()
        title = Text(
            f"trainmedic on {host}: this is a test. Alerts will arrive here.",
            f"{host} 上的 trainmedic：这是一条测试消息，告警将发送到这里。",
        )

        def send(channel: Channel) -> dict[str, Any]:
            message = Message(uuid.uuid4().hex, "test", time.time(), title.get(channel.language), channel.language)
            result = delivery.send(message, channel)
            failure = result if isinstance(result, Failure) else None
            if not failure:
                self._note(channel, None)
            return {
                "channel": channel.name,
                "type": channel.kind,
                "ok": not failure,
                "error": failure and failure.reason,
            }

        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            return list(pool.map(send, (c for c in self._context.config.channels if only in (None, c.name))))
