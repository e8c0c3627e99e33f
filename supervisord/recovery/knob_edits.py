"""Giving a setting a new value, in the place where the user keeps it."""

import dataclasses
import json
from collections.abc import Mapping, Sequence

from ...exporters.protocol import arguments
from ..model.plan import Plan
from ..observe.knobs import Knob, KnobPlace, scalars


def set_value(plan: Plan, knobs: Sequence[Knob], value: float) -> Plan:
    for knob in knobs:
        if knob.place == KnobPlace.FILE:
            edits = {**plan.config_edits.get(knob.file, {}), knob.name: value}
            plan = dataclasses.replace(plan, config_edits={**plan.config_edits, knob.file: edits})
        elif knob.place == KnobPlace.TRAINER:
            values = {**plan.trainer_arguments, arguments.key(knob.name): value}
            plan = dataclasses.replace(plan, trainer_arguments=values)
        elif knob.place == KnobPlace.VARIABLE:
            plan = dataclasses.replace(plan, env={**plan.env, knob.name: str(value)})
        else:
            words = [knob.name, str(value)] if knob.place == KnobPlace.FLAG else [f"{knob.name}={value}"]
            plan = dataclasses.replace(plan, script_arguments=arguments.merge(plan.script_arguments, words))
    return plan


def edit_document(text: str, values: Mapping[str, str | float]) -> str:
    """The document with new values, and everything else, comments included, as it was."""
    spans = {
        (node.start_mark.index if node.style else node.end_mark.index - len(node.value), node.end_mark.index): values[
            key
        ]
        for key, node in scalars(text, with_quoted=True)
        if key in values
    }
    for (start, end), value in sorted(spans.items(), reverse=True):
        written = json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else value
        text = f"{text[:start]}{' ' * (start == end)}{written}{text[end:]}"
    return text
