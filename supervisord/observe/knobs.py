"""Finding a setting where people keep it: arguments, configuration files, variables or the script's defaults."""

import enum
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import yaml

from ...exporters.protocol import arguments
from ..model.plan import Plan

MICRO_BATCH = (
    *("per_device_train_batch_size", "per_gpu_train_batch_size", "train_micro_batch_size_per_gpu"),
    *(
        "micro_batch_size",
        "micro_batch",
        "microbatch_size",
        "micro_bs",
        "mbs",
        "microbatch",
        "batch_size_per_gpu",
        "local_batch_size",
    ),
    *("per_device_batch_size", "per_gpu_batch_size", "device_batch_size", "samples_per_gpu"),
)
BATCH = ("batch_size", "train_batch_size", "batchsize", "train_bs", "batch", "bs", "b")
GLOBAL_BATCH = ("global_batch_size", "total_batch_size", "effective_batch_size")
ACCUMULATION = ("grad_acc_steps", "grad_acc", "acc_steps", "update_freq")  # and any name with "accum" in it
LEARNING_RATE = ("lr", "learning_rate", "base_lr", "max_lr", "blr")
_EVALUATION = {"eval", "evaluation", "val", "valid", "validation", "test", "dev"}
_NOT_TRAINING = ("eval", "val", "test")


class KnobPlace(enum.Enum):
    FLAG = enum.auto()
    OVERRIDE = enum.auto()  # as Hydra takes them
    VARIABLE = enum.auto()
    FILE = enum.auto()
    TRAINER = enum.auto()  # a TrainingArguments in the script


class Knob(NamedTuple):
    name: str  # as spelt
    value: float
    place: KnobPlace
    file: str = ""

    def label(self) -> str:
        return f"{self.name} in {self.file}" if self.file else self.name


def _number(text: object) -> float | None:
    try:
        return number if math.isfinite(number := float(str(text))) else None
    except ValueError:
        return None


def scalars(text: str, with_quoted: bool = False) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Each value of a YAML or JSON document, by its dotted key."""
    try:
        waiting = [("", yaml.compose(text.replace("\t", " "), yaml.SafeLoader))]
    except (yaml.YAMLError, RecursionError):
        return
    visited = set()
    while waiting:
        name, node = waiting.pop(0)
        if isinstance(node, yaml.MappingNode) and id(node) not in visited:
            visited.add(id(node))
            waiting += [(f"{name}.{key.value}".lstrip("."), value) for key, value in node.value]
        elif isinstance(node, yaml.ScalarNode) and (not node.style or (with_quoted and node.style in "'\"")):
            yield name, node


def collect(
    words: Sequence[str], documents: Mapping[str, str], env: Mapping[str, str], defaults: Mapping[str, int], plan: Plan
) -> list[list[Knob]]:
    """Every number that is set, as the last attempt had it: arguments and files, then defaults, then variables."""
    flags = {a.name: a.value for a in arguments.parse(arguments.merge(words, plan.script_arguments))}
    given: list[tuple[str, object, KnobPlace, str]] = [
        (name, value, KnobPlace.FLAG if name.startswith("-") else KnobPlace.OVERRIDE, "")
        for name, value in flags.items()
    ]
    for file, text in documents.items():
        edits = plan.config_edits.get(file, {})
        given += [(key, edits.get(key, node.value), KnobPlace.FILE, file) for key, node in scalars(text)]
    written = [Knob(n, number, place, file) for n, value, place, file in given if (number := _number(value))]
    variables = [
        Knob(n, number, KnobPlace.VARIABLE) for n, value in {**env, **plan.env}.items() if (number := _number(value))
    ]
    return [
        written,
        [
            Knob(n, value, KnobPlace.FLAG if n[0] == "-" else KnobPlace.TRAINER)
            for n, value in defaults.items()
            if value
        ],
        variables,
    ]


def _is_one_of(key: str, names: Sequence[str]) -> bool:
    if names is ACCUMULATION and "accum" in key:  # it has more spellings than any list
        return not key.startswith(_NOT_TRAINING) and not any(
            word in key for word in ("fp32", "dtype", "fusion", "accumulator")
        )
    return key in names


def find(tiers: Sequence[Sequence[Knob]], names: Sequence[str], own_name: str | None = None) -> list[Knob]:
    """The knob that is in force, with every other place that must agree with it."""
    for tier in tiers:
        if own_name:
            found = [knob for knob in tier if own_name.lstrip("-") == knob.name.lstrip("-+")]
        else:
            training = [k for k in tier if not any(part.startswith(_NOT_TRAINING) for part in k.name.split(".")[:-1])]
            found = [knob for knob in training if _is_one_of(arguments.key(knob.name), names)]
        if found:
            return [knob for knob in found if knob.value == found[0].value]
    return []


def find_evaluation_batch(tiers: Sequence[Sequence[Knob]]) -> list[Knob]:
    """Such as --eval-batch-size, or val_dataloader.batch_size."""
    for tier in tiers:
        named = ((knob, re.split(r"[\W_]+", knob.name.lower())) for knob in tier)
        found = [
            knob
            for knob, words in named
            if _EVALUATION.intersection(words) and (words[-2:] == ["batch", "size"] or words[-1] in BATCH[2:-1])
        ]
        if found:
            return [knob for knob in found if knob.value == found[0].value]
    return []


def find_in_words(words: Sequence[str], names: Sequence[str]) -> list[Knob]:
    return find(collect(words, {}, {}, {}, Plan()), names)
