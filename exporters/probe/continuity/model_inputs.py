"""Catching the batch that the model is called with. It is caught once, and no hook stays on any module."""

from __future__ import annotations

import sys
from typing import Any, Callable

from ..patching import Call, Part, is_being_compiled
from ..tensors import contents
from ..tensors.readback import is_readable

_VALUES_A_SAMPLE, _MOST_TENSORS, _MOST_ROWS = 256, 4, 1 << 16


class ModelInputs:
    """A forward hook would make torch.compile warn and compile anew. So `__call__` is replaced until its next call."""

    def __init__(self, caught: Callable[[list[Any]], None]) -> None:
        self._part, self._caught = Part("model inputs"), caught
        self._compiles = False
        self._armed: tuple[Any, Any, Any] | None = None  # the class, its own `__call__` if it has one, and ours

    def install(self, torch: Any) -> None:
        self._part.wrap(torch, "compile", self._before_compile)
        # `jit.script` itself finds a class's names in its caller's frame, so no wrapper may stand there.
        self._part.wrap(sys.modules.get("torch.jit._recursive"), "create_script_module", lambda _: self.disarm())

    def _before_compile(self, _: Call) -> None:
        """From now on any other module may be called within compiled code, which must not meet ours."""
        was_armed, self._compiles = self._armed, True
        self.disarm()
        if was_armed:
            self.arm()

    def arm(self) -> None:
        compiled = getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizedModule", None)
        kind: Any = compiled if self._compiles else sys.modules["torch"].nn.Module
        if self._armed or not (kind and self._part.on):
            return
        original = kind.__call__

        def __call__(module: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_being_compiled() and self._armed:
                self._part.run(self._look, module, (args, kwargs))
            try:
                return original(module, *args, **kwargs)
            except BaseException as error:  # the job's traceback should read as it would without us
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        self._armed = kind, vars(kind).get("__call__"), __call__
        kind.__call__ = __call__

    def disarm(self) -> None:
        if self._armed:
            (kind, own, ours), self._armed = self._armed, None
            if vars(kind).get("__call__") is ours:
                setattr(kind, "__call__", own) if own else delattr(kind, "__call__")

    def _look(self, module: Any, given: Any) -> None:
        """An evaluation, a transform or a frozen encoder may be called first."""
        torch = sys.modules["torch"]
        if not (torch.is_grad_enabled() and module.training) or torch.jit.is_tracing():
            return
        if any(parameter.requires_grad for parameter in module.parameters()):
            self.disarm()
            if tensors := [each for each in contents.tensors(given) if _is_plain(each)][:_MOST_TENSORS]:
                self._caught(tensors)


def _is_plain(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_mapped = getattr(getattr(torch._C, "_functorch", None), "is_functorch_wrapped_tensor", bool)
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or getattr(tensor, "is_nested", False):
        return False
    is_odd = tensor.is_complex() or tensor.is_quantized or (is_mapped is not bool and is_mapped(tensor))
    return bool(tensor.ndim and tensor.numel() and is_readable(tensor) and not is_odd)


def sums(tensor: Any) -> Any:
    """A weighted sum of a few values of each sample, and of their sizes. It is the same however a batch is split."""
    torch, tensor = sys.modules["torch"], tensor.detach()[:_MOST_ROWS]
    most = int(_VALUES_A_SAMPLE ** (1 / max(tensor.ndim - 1, 1)))
    for axis in range(1, tensor.ndim):
        tensor = tensor[(*[slice(None)] * axis, slice(None, None, (tensor.shape[axis] - 1) // most + 1))]
    rows = tensor.reshape(len(tensor), -1).float()
    weighted = rows * torch.linspace(1, 2, rows.shape[1], device=rows.device, dtype=rows.dtype)
    return torch.stack([weighted.sum(), weighted.abs().sum()])
