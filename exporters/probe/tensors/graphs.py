"""What a loss's autograd graph says about it. No value is read."""

from __future__ import annotations

import re
from typing import Any, Iterator

_LOG_PROBABILITY = re.compile(r"NllLoss|LogSoftmax|CrossEntropy|LogProb")
_PASSES_ON = re.compile(
    r"Div|Neg|Add(?=Back)|Copy|Clone|View|Reshape|[sS]queeze|Gather|Index|Select|Slice|Masked|Where|Cat|Stack|Sum|Mean"
)
_MOST_NODES = 256


def is_cross_entropy(loss: Any) -> bool:
    """A sum of log-probabilities, with no weights of their own: those could be rewards."""
    nodes = [(loss.grad_fn, True)]
    for node, is_scalar in nodes:
        name = type(node).__name__
        if _LOG_PROBABILITY.search(name):
            continue
        if len(nodes) > _MOST_NODES or not (_PASSES_ON.search(name) or (is_scalar and name.startswith("Mul"))):
            return False
        stays_scalar = is_scalar and not name.startswith(("Sum", "Mean"))
        nodes += [(each, stays_scalar) for each, _ in node.next_functions if each is not None]
    return True


def leaves(loss: Any) -> Iterator[Any]:
    """The tensors that its gradients go to, nearest first."""
    nodes, seen = [loss.grad_fn], {loss.grad_fn}
    for node in nodes:
        if hasattr(node, "variable"):
            yield node.variable
        for each, _ in getattr(node, "next_functions", ()):
            if each is not None and each not in seen:
                seen.add(each)
                nodes.append(each)
