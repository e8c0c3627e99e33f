"""The commit, the diff and the libraries of each attempt, as people read them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...text.formats import printable
from ...text.language import Text

if TYPE_CHECKING:
    from ...api import schemas

_DIFF_LINES = 12
_MAIN: tuple[str, ...] = (
    "python",
    "torch",
    "torch_npu",
    "transformers",
    "lightning",
    "pytorch_lightning",
    "accelerate",
    "deepspeed",
)
_MAIN += ("diffusers", "mmengine", "ultralytics", "peft", "trl", "timm", "torchvision", "numpy")
_DIFF = Text("What was not committed in attempt", "未提交的修改，尝试")
_EDITS = Text("The edits that were taken by attempt", "采用的修改，尝试")
_LIBRARIES = Text("The libraries of attempt", "依赖库，尝试")


def lines(attempt: schemas.Attempt, before: schemas.Attempt | None) -> list[str]:
    """What is as in the attempt before it is left out."""
    source, found = attempt["source"], []
    if source["commit"] and not (before and _code(before) == _code(attempt)):
        found.append(f"Commit {source['commit'][:12]}" + (", and not committed:" if source["diff"] else ""))
        found += _start_of(source["diff"] or "")
    if source["edited"]:
        found += ["It takes these edits:", *_start_of(source["edits"] or "")]
    versions = attempt["libraries"]
    if versions and not (before and before["libraries"].items() & versions.items() and _main(before) == _main(attempt)):
        found.append(", ".join(_main(attempt)))
    return found


def _code(attempt: schemas.Attempt) -> tuple[str | None, str | None]:
    return attempt["source"]["commit"], attempt["source"]["diff"]


def _main(attempt: schemas.Attempt) -> list[str]:
    return [f"{name} {attempt['libraries'][name]}" for name in _MAIN if name in attempt["libraries"]]


def _start_of(diff: str) -> list[str]:
    changed = [line for line in diff.splitlines() if line.startswith(("+", "-")) and not line.startswith("--- ")]
    changed = changed or diff.splitlines()  # as of an empty file, or of a new mode
    more = len(changed) - _DIFF_LINES
    rest = [f"  ... and {more} more lines, which `show --json` and `report` have"] * (more > 0)
    return [f"  {line[:160]}" for line in changed[:_DIFF_LINES]] + rest


def in_full(job: schemas.Job) -> Iterator[tuple[int, Text, str]]:
    """Each with its attempt and its title, and only where it first appears."""
    shown = set()
    for attempt in job["attempts"]:
        versions = "\n".join(f"{name} {version}" for name, version in attempt["libraries"].items())
        for title, text in (
            (_DIFF, attempt["source"]["diff"]),
            (_EDITS, attempt["source"]["edits"]),
            (_LIBRARIES, versions),
        ):
            if text and text not in shown:
                shown.add(text)
                yield attempt["number"], title, "\n".join(map(printable, text.expandtabs().splitlines()))
