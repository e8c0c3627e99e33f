"""What a diagnosis is made of."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..text.formats import Text, printable
from ..text.masking import mask


class Source(NamedTuple):
    """One log: its lines with their numbers. Lines of a large log may be missing."""

    name: str
    lines: list[tuple[int, str]]
    rank: int | None = None


class Evidence(NamedTuple):
    file: str
    line: int | None
    text: str


def quote(file: str, line: int | None, text: str) -> Evidence:
    return Evidence(printable(file), line, printable(mask(text.strip()))[:500])


@dataclass(frozen=True)
class Diagnosis:
    category: str
    confidence: str
    summary: Text
    rank: int | None = None
    advice: tuple[Text, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    knock_on: Text = field(default_factory=Text)
    host: str | None = None
    signature: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # what a remedy needs to know

    def to_json(self, language: str) -> dict[str, Any]:
        return {
            "category": self.category,
            "rank": self.rank,
            "confidence": self.confidence,
            "summary": self.summary.get(language),
            "advice": [advice.get(language) for advice in self.advice],
            "evidence": [evidence._asdict() for evidence in self.evidence],
            "knock_on": self.knock_on.get(language) or None,
            "host": self.host,
            "signature": self.signature,
        }
