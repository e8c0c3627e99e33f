"""What the agent says unasked: a heartbeat, and a digest once a day."""

import datetime
import socket
import time

from sqlalchemy import or_, select

from ....alerts import delivery
from ....alerts.message import Message, shorten
from ...api import job_views
from ...model import lifecycle
from ...store.tables import Job, Outgoing
from ...text.formats import Text
from ..attempts import history
from ..attempts.supervisor import Supervisor
from ..context import Context
from .outbox import Outbox

_MOST_JOBS = 15


class Routine:
    def __init__(self, context: Context, supervisor: Supervisor, outbox: Outbox) -> None:
        self._context, self._supervisor, self._outbox = context, supervisor, outbox
        self._next_beat = 0.0
        self._digested: datetime.date | None = None

    def heartbeat(self) -> None:
        config = self._context.config
        if config.heartbeat_url and time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + config.heartbeat_seconds
            if failure := delivery.ping(config.heartbeat_url):
                self._context.report("heartbeat", f"The heartbeat did not get through ({failure}).")
            else:
                self._context.problems.pop("heartbeat", None)

    def daily_digest(self) -> None:
        """At the set time, or as soon after it on that day as the agent runs."""
        config, now, host = self._context.config, datetime.datetime.now(), socket.gethostname()
        if not config.digest_at or now.time() < config.digest_at or self._digested == now.date():
            return
        key = f"daily-{now.date()}"
        with self._context.database.transaction() as session:
            if not session.scalars(select(Outgoing.id).where(Outgoing.message["id"].as_string() == key)).first():
                query = select(Job).where(or_(Job.ended.is_(None), Job.ended > time.time() - 86400))
                jobs = session.scalars(query.order_by(Job.ended.is_not(None), Job.id.desc())).all()
                running = sum(job.state not in lifecycle.ENDED for job in jobs)
                title = Text(
                    f"trainmedic on {host}: {running} running, {len(jobs) - running} ended in the last day.",
                    f"{host} 上的 trainmedic：{running} 个任务运行中，过去一天结束 {len(jobs) - running} 个。",
                )
                lines = [*self._idle_devices(), *map(self._line, jobs[:_MOST_JOBS])]
                for channel in config.channels:
                    said = [line.get(channel.language) for line in lines]
                    message = Message(
                        key, "daily", time.time(), title.get(channel.language), channel.language, lines=said
                    )
                    if channel.wants(message):
                        session.add(Outgoing(channel=channel.name, message=message.to_json()))
        self._digested = now.date()
        self._outbox.wake()

    def _line(self, job: Job) -> Text:
        following, now = self._supervisor.following.get(job.id), time.time()
        brief = job_views.summary(self._context.home, job, following, self._supervisor.waits_for(job), "en")
        goodput = history.goodput(job, following.outcome(now) if following else None, now)
        head, step = f"{shorten(job.name, 40)} ({job.id}): {job.state}", brief["step"] or "-"
        share = "-" if goodput is None else f"{goodput:.0%}"
        return Text(
            f"{head}, step {step}, restarts {brief['restarts']}, goodput {share}",
            f"{head}，步数 {step}，重启 {brief['restarts']} 次，有效训练时间 {share}",
        )

    def _idle_devices(self) -> list[Text]:
        devices = self._supervisor.devices()
        idle = sum(device.is_idle for device in devices)
        return [Text(f"Idle GPUs: {idle} of {len(devices)}", f"空闲 GPU：{idle}/{len(devices)}")] if devices else []
