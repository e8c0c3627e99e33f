"""How a restart compares with what the job did before it."""

import enum
from dataclasses import dataclass, field

from ..text.language import Text


class Grade(enum.StrEnum):
    EXACT = "exact"
    EQUIVALENT = "equivalent"  # the same experiment
    DIFFERS = "differs"  # another experiment
    UNKNOWN = "unknown"  # there is nothing to compare with


class Aspect(enum.StrEnum):
    CODE = "code"  # or settings
    LIBRARIES = "libraries"
    DATA_SET = "data_set"
    DATA_ORDER = "data_order"
    WEIGHTS = "weights"
    OPTIMIZER = "optimizer"
    SCHEDULE = "schedule"
    RANDOM_STATE = "random_state"
    OBJECTIVE = "objective"
    GLOBAL_BATCH = "global_batch"
    GRADIENT_SCALE = "gradient_scale"
    LENGTH = "length"
    LOSSES = "losses"
    REMEDY = "remedy"  # a change that we made and announced


class Severity(enum.StrEnum):
    NAMED = "named"  # it leaves the experiment the same
    UNCHECKED = "unchecked"  # a remedy may have changed it, and there was no way to tell
    CHANGES = "changes"  # the experiment
    TOO_LATE = "too late"  # it changed the experiment, and showed only when no abort could help


@dataclass(frozen=True)
class Difference:
    aspect: Aspect
    severity: Severity
    words: dict[str, str]  # by language
    ranks: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, aspect: Aspect, said: Text, severity: Severity = Severity.NAMED) -> "Difference":
        return cls(aspect, severity, said.in_all_languages())

    @property
    def said(self) -> Text:
        return Text.from_languages(self.words)


@dataclass(frozen=True)
class Continuity:
    differences: list[Difference] = field(default_factory=list)
    is_compared: bool = False
    is_settled: bool = False  # no evidence that could abort it is still to come
    source_job: int | None = None  # that wrote the checkpoint which the user started this one from

    def of_severity(self, *severities: Severity) -> list[Difference]:
        return [each for each in self.differences if each.severity in severities]

    @property
    def grade(self) -> Grade:
        if self.of_severity(Severity.CHANGES, Severity.TOO_LATE):
            return Grade.DIFFERS
        if not self.is_compared or self.of_severity(Severity.UNCHECKED):
            return Grade.UNKNOWN
        return Grade.EQUIVALENT if self.differences else Grade.EXACT
