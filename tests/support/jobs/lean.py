"""Imports torch in half the time, for jobs that compile nothing. Hundreds of test processes do little else."""

import gc
import sys
import types

gc.disable()

import torch  # noqa: E402


def _nothing(*_, **__):
    return None


if "torch._dynamo" not in sys.modules:  # optimizers and DDP load the compiler only to tell it to stay out
    compiler = sys.modules["torch._dynamo"] = torch._dynamo = types.ModuleType("torch._dynamo")
    compiler.disable, compiler.graph_break = lambda function, *_, **__: function, _nothing
    compiler.utils = types.SimpleNamespace(get_optimize_ddp_mode=_nothing)
    compiler.trace_rules = types.SimpleNamespace(clear_lru_cache=_nothing)
gc.freeze()
gc.enable()
