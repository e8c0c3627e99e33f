"""Finding the job's models. Optimizers know none, and no hook finds them for free, so this walks the heap."""

from __future__ import annotations

import gc
import sys
from typing import Any


def outermost() -> list[Any]:
    module_type = sys.modules["torch"].nn.Module
    modules = [o for o in gc.get_objects() if issubclass(type(o), module_type) and "_modules" in vars(o)]
    children = {id(child) for module in modules for child in module._modules.values()}
    return [module for module in modules if id(module) not in children]


def holding(parameters: list[Any]) -> list[Any]:
    """Without the wrappers of DDP and torch.compile."""
    wanted, found = set(map(id, parameters)), []
    for model in outermost():
        if held := wanted.intersection(map(id, sys.modules["torch"].nn.Module.parameters(model))):
            while len(model._modules) == 1 and (inner := model._modules.keys() & {"module", "_orig_mod"}):
                model = model._modules[inner.pop()]
            found.append(model)
            wanted -= held
    return found
