"""What a loss's autograd graph says about it. No value is read."""

from __future__ import annotations

import sys
from typing import Any

_RESCALING = ("Div", "Mul", "ToCopy", "Clone", "View", "Squeeze")
_MOST_NODES, _MOST_PARAMETERS = 256, 4


def is_cross_entropy(loss: Any) -> bool:
    """Just that, times a constant."""
    node = loss.grad_fn
    while type(node).__name__.startswith(_RESCALING):
        inputs = [each for each, _ in node.next_functions if each is not None]
        node = inputs[0] if len(inputs) == 1 else None
    return type(node).__name__.startswith("NllLoss")


def nearest_parameters(loss: Any) -> list[Any]:
    nodes, found = [loss.grad_fn], []
    for node in nodes:
        if isinstance(getattr(node, "variable", None), sys.modules["torch"].nn.Parameter):
            found.append(node.variable)
        if len(nodes) < _MOST_NODES:
            nodes += [each for each, _ in getattr(node, "next_functions", ()) if each is not None]
    return found[:_MOST_PARAMETERS]
