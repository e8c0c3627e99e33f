"""Putting a verdict into words."""

import signal
from collections.abc import Iterable
from typing import Any

from ..model.verdict import Diagnosis, Evidence, quote
from ..text.formats import Text, join
from . import memory
from .catalog import categories
from .events import Finding
from .lines import Line

_SIGNALS: dict[int, tuple[str, str]] = {
    signal.SIGHUP: ("sighup", "high"),
    signal.SIGINT: ("terminated", "high"),
    signal.SIGQUIT: ("terminated", "medium"),
    signal.SIGTERM: ("terminated", "medium"),
    signal.SIGKILL: ("killed", "medium"),
    signal.SIGBUS: ("shm_exhausted", "medium"),
    signal.SIGSEGV: ("native_crash", "medium"),
    signal.SIGILL: ("native_crash", "medium"),
    signal.SIGFPE: ("native_crash", "medium"),
    signal.SIGABRT: ("native_crash", "low"),
    signal.SIGXCPU: ("preempted", "medium"),
    signal.SIGXFSZ: ("storage", "medium"),
}


def cite(lines: Iterable[Line | None]) -> tuple[Evidence, ...]:
    return tuple(dict.fromkeys(quote(line.file, line.number, line.text) for line in lines if line))


def plain(category: str, confidence: str, summary: Text | None = None, **fields: Any) -> Diagnosis:
    """A diagnosis with its category's own words, wherever none are given."""
    known = categories()[category]
    return Diagnosis(category, confidence, summary or known.summary, **{"advice": known.advice, **fields})


def on_rank(rank: int | None, summary: Text) -> Text:
    return summary if rank is None else join([Text(f"Rank {rank}:", f"Rank {rank}："), summary])


def of_finding(finding: Finding, rank: int | None, confidence: str, more: Iterable[Line]) -> Diagnosis:
    signature, known = finding.signature, categories()[finding.category]
    summary, advice, facts = known.summary, known.advice, {}
    if signature:
        summary, advice = signature.summary or summary, (signature.advice,) if signature.advice else advice
    if finding.is_exception and not (signature and signature.summary) and finding.category in _QUOTED:
        said = quote("", None, finding.line.text).text[:200]
        summary = Text(f"{summary.en.rstrip('.')}: {said}", f"{summary.zh.rstrip('。')}：{said}")
    if finding.category == "gpu_oom" and (reading := memory.read(finding.text)):
        facts = {"memory": reading.kind}
        advice = (reading.advice, *(advice if reading.kind in ("full", "fragmented") else ()))
    return Diagnosis(
        finding.category,
        confidence,
        on_rank(rank, summary),
        rank,
        advice,
        cite([finding.frame if finding.category in _QUOTED else None, finding.line, *more]),
        signature=signature.name if signature else None,
        facts=facts,
    )


# Categories so wide that the exception's own words belong in the summary.
_QUOTED = ("user_error", "environment", "data_error", "launch_config")


def category_of_signal(number: int | None) -> str | None:
    return _SIGNALS[number][0] if number in _SIGNALS else None


def of_signal(number: int, rank: int | None, evidence: tuple[Evidence, ...], host: str | None = None) -> Diagnosis:
    category, confidence = _SIGNALS[number]
    name = signal.Signals(number).name
    en, zh = ("The job", "任务") if rank is None else (f"Rank {rank}", f"Rank {rank} ")
    summary = join([Text(f"{en} died of {name}.", f"{zh}因 {name} 退出。"), categories()[category].summary])
    return plain(category, confidence, summary, rank=rank, evidence=evidence, host=host)
