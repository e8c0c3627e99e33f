"""Prometheus Alertmanager: one alert per job and severity, resolved when the job recovers or finishes."""

import datetime
from typing import Any

from .channel import Channel, Post
from .message import Message

_FIRING_SECONDS = 7 * 86400  # we do not repeat an alert, and without an end it would lapse in minutes


def _stamp(time: float) -> str:
    return datetime.datetime.fromtimestamp(time, datetime.UTC).isoformat()


def _alert(message: Message, name: str, severity: str, seconds: float) -> dict[str, Any]:
    job = {"job_id": message.job.get("id"), "job_name": message.job.get("name"), "host": message.job.get("host")}
    return {
        "labels": {"alertname": name, "severity": severity, **{key: value for key, value in job.items() if value}},
        "annotations": {"summary": message.title, "description": message.as_text(), "event_id": message.id},
        "startsAt": _stamp(message.time),
        "endsAt": _stamp(message.time + seconds),
        **({"generatorURL": message.link} if message.link else {}),
    }


def post(message: Message, channel: Channel) -> Post:
    if message.event in ("test", "warning", "daily"):
        alerts = [_alert(message, f"Trainmedic{message.event.title()}", message.severity, 300)]
    else:
        alerts = [
            _alert(message, name, severity, _FIRING_SECONDS if severity == message.severity else 0)
            for name, severity in (("TrainmedicJobRestarting", "warning"), ("TrainmedicJobFailed", "critical"))
        ]
    return Post(alerts, path="/api/v2/alerts")
