"""Sentences for people, in English and Chinese."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

LANGUAGES = ("en", "zh")


@dataclass(frozen=True)
class Text:
    en: str = ""
    zh: str = ""

    def get(self, language: str) -> str:
        return self.zh if language == "zh" and self.zh else self.en

    def in_all_languages(self) -> dict[str, str]:
        return {language: self.get(language) for language in LANGUAGES}

    @classmethod
    def from_languages(cls, said: Mapping[str, str]) -> "Text":
        return cls(said.get("en", ""), said.get("zh", ""))

    def __bool__(self) -> bool:
        return bool(self.en)


def join(parts: Iterable[Text], en: str = " ", zh: str = "") -> Text:
    present = [part for part in parts if part]
    return Text(en.join(part.en for part in present), zh.join(part.get("zh") for part in present))


def locale_language() -> str:
    for name in ("TRAINMEDIC_LANG", "LC_ALL", "LC_MESSAGES", "LANG"):
        if os.environ.get(name):
            return "zh" if os.environ[name].lower().startswith("zh") else "en"
    return "en"


def printable(text: str) -> str:
    """Without control characters or undecodable bytes, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == "\N{ZERO WIDTH JOINER}" else " " if c.isspace() else "\N{REPLACEMENT CHARACTER}"
        for c in text
    )


def duration(seconds: float) -> str:
    whole = round(max(seconds, 0))
    if whole < 60:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02d}s"
    return f"{whole // 3600}h{whole % 3600 // 60:02d}m"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"


def number_ranges(numbers: Iterable[int]) -> str:
    """`0, 2-7`"""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(words[:8] + ["..."] * (len(words) > 8))
