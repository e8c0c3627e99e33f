"""What an alert says, in one language and in no service's format."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

# Each event with its severity.
EVENTS = {
    "restarting": "warning",
    "recovered": "info",
    "failed": "critical",
    "gave_up": "critical",
    "finished": "info",
    "warning": "warning",
    "daily": "info",
    "digest": "warning",
    "test": "info",
}
SEVERITIES = ("info", "warning", "critical")
Point = tuple[int, float | None, float | None]  # step, loss, gradient norm


@dataclass(frozen=True)
class Message:
    id: str  # the same on every retry, so that a receiver can drop repeats
    event: str
    time: float
    title: str  # one line: which job, what happened, and what was done
    language: str = "en"
    summary: str = ""
    details: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    link: str | None = None
    job: dict[str, Any] = field(default_factory=dict)  # id, name, host, category, rank, step: for machines
    lines: list[str] = field(default_factory=list)  # a digest's
    mentions: list[str] = field(default_factory=list)  # user ids of the channel's service
    plot: str | None = None  # a PNG in base64
    thread: str | None = None  # the service's id of the first message about this job

    @property
    def severity(self) -> str:
        return EVENTS[self.event]

    @property
    def link_label(self) -> str:
        return "仪表盘" if self.language == "zh" else "Dashboard"

    def prose(self) -> list[str]:
        return [line for line in (self.summary, *self.lines, " · ".join(self.details)) if line]

    def next_steps(self) -> list[str]:
        return [f"→ {advice}" for advice in self.advice]

    def as_text(self) -> str:
        quoted = [f"| {line}" for line in self.evidence]
        return "\n".join([self.title, *self.prose(), *quoted, *self.next_steps(), *filter(None, [self.link])])

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def shorten(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, never cut inside a character."""
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "…"
