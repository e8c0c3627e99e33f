"""Training progress as scripts and frameworks print it, for where the probe cannot load."""

import re
from typing import NamedTuple

_NUMBER = r"[-+]?(?:nan|inf(?:inity)?|(?:\d{1,320}\.?\d{0,40}|\.\d{1,40})(?:e[-+]?\d{1,3})?)(?![\w/%])"
_VALUE = rf"""['"]?[ ]{{0,3}}(?:[:=]|\bis\b|\bwas\b|[ ])[ ]{{0,12}}(?:tensor\(|\[)?['"]?({_NUMBER})"""
_LOSS = re.compile(
    rf"(?<![\w/.-])(?<!eval )(?<!val )(?<!valid )(?<!validation )(?<!test )(?<!best )"
    rf"(?:(?:train|training|total|step|avg|average|lm|batch)[_/.])?loss(?:_step|_total)?{_VALUE}"
)
_NORM = re.compile(rf"(?<![a-z])(?<!max_)(?<!clip_)(?:grad(?:ient)?[_ -]?norm|gnorm){_VALUE}")
_RATE = re.compile(rf"(?<![a-z_])(?:lr|learning[_ ]rate){_VALUE}")
_STEPS = [
    re.compile(r'"step": \[(?:\d{1,12}, ){0,3}(\d{1,12})\]'),  # DLLogger's [epoch, iteration]
    re.compile(r"""(?<![a-z])(?:step|iteration|iter)(?:\(train\))?['"]?[ :=\[]{1,12}(\d{1,12})\b"""),
    re.compile(r"[|\[] {0,12}(\d{1,12})/ {0,12}\d"),
]
_EVALUATION = re.compile(r"\W{0,3}(?:test|val|valid|validation|eval)\b")


class Progress(NamedTuple):
    step: int | None
    loss: float | None
    grad_norm: float | None
    learning_rate: float | None


def _number(pattern: re.Pattern[str], text: str) -> float | None:
    found = pattern.search(text)
    return float(found[1]) if found else None


def parse(line: str) -> Progress | None:
    """The numbers in one line of output, or None if it is no progress line."""
    text = line.lower()
    if not ("loss" in text or "norm" in text or "lr=[" in text) or _EVALUATION.match(text):
        return None
    loss = _number(_LOSS, text) if "loss" in text else None
    norm = _number(_NORM, text) if "norm" in text else None
    if loss is None and norm is None and "lr=[" not in text:
        return None
    step = next((int(found[1]) for pattern in _STEPS if (found := pattern.search(text))), None)
    return Progress(step, loss, norm, _number(_RATE, text))
