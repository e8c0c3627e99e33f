"""Wrapping the job's functions so that nothing of ours can raise into them or end up in a compiled graph."""

from __future__ import annotations

import functools
import signal
import sys
import traceback
import types
from typing import Any, Callable

from ..protocol.records import ProbeFault
from .channel import channel

FAILED = object()  # what `after` gets in place of a result when the wrapped call raised
AGAIN, GO_ON = object(), object()  # what a call's `on_error` may return, so that the job does not see the error


def _never() -> bool:
    return False


is_compiling: Callable[[], bool] = _never


def is_being_compiled() -> bool:
    """For other modules, whose own name for `is_compiling` would go stale."""
    return is_compiling()


def _from_signal_handler(error: BaseException) -> bool:
    """The job's signal handlers run on top of whatever code is running, ours included."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in range(1, 32)}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


class Part:
    """A part of the probe. Its first error switches it off, and is reported once."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.on = True

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self.on:
            return None
        try:
            return function(*args)
        except Exception as error:
            if _from_signal_handler(error):
                raise
            self.fail(error)
            return None

    def fail(self, error: BaseException) -> None:
        self.on = False
        if not str(error).startswith("CUDA error"):  # the job's own, which any later call is told of
            channel.send(ProbeFault(self.name, f"{type(error).__name__}: {error}"[:300]))

    def wrap(
        self,
        owner: Any,
        name: str,
        before: Callable[[Call], None] | None = None,
        after: Callable[[Call, Any], None] | None = None,
    ) -> None:
        """Call `before` and `after` around `owner.name`, if this version of the library has it."""
        original = getattr(owner, name, None)
        if original is None or getattr(original, "_trainmedic_part", None) is self:
            return

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.on:
                return original(*args, **kwargs)
            call, result = Call(args, kwargs), FAILED
            try:
                if before:
                    self.run(before, call)
                try:
                    result = original(*call.args, **call.kwargs)
                except Exception as error:
                    if not (way := call.on_error and self.run(call.on_error, error)):
                        raise
                    result = original(*call.args, **call.kwargs) if way is AGAIN else None
                return result
            except BaseException as error:
                # The job's traceback should read as it would without us.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            finally:
                if call.undo:
                    call.undo()
                if after:
                    self.run(after, call, result)

        vars(wrapper)["_trainmedic_part"] = self
        if isinstance(owner, types.ModuleType):  # pickle finds a function by name, and must find this one
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        setattr(owner, name, wrapper)


def around(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Call `function(original, ...)` in place of `owner.name`, where it does the job's own work: errors go on."""
    if original := getattr(owner, name, None):
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: function(original, *args, **kwargs)))


class Call:
    """One call of a wrapped function. `before` may change its arguments, and leave a note for `after`."""

    __slots__ = ("args", "kwargs", "note", "on_error", "undo")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.note: Any = None
        self.on_error: Callable[[Exception], object] | None = None
        self.undo: Callable[[], None] | None = None  # runs even if the part has been switched off since

    def get(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def set(self, position: int, name: str, value: Any) -> None:
        if position < len(self.args):
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        else:
            self.kwargs[name] = value


def hide_from_dynamo(eval_frame: Any) -> None:
    """Keep torch.compile from compiling our frames. Where it inlines a wrapper, that steps aside."""
    global is_compiling
    compiler = getattr(sys.modules["torch"], "compiler", None)
    old = sys.modules.get("torch._dynamo.external_utils")
    is_compiling = getattr(compiler, "is_dynamo_compiling", None) or getattr(old, "is_compiling", _never)
    root = __name__.partition(".")[0]  # of the protocol too
    waiting: list[Any] = [m for name, m in list(sys.modules.items()) if name.startswith(f"{root}.")]
    while waiting:
        item = waiting.pop()
        if isinstance(item, types.CodeType):
            eval_frame.skip_code(item)
            waiting += [constant for constant in item.co_consts if isinstance(constant, types.CodeType)]
        elif isinstance(item, types.FunctionType):
            waiting.append(item.__code__)
        elif isinstance(item, property):
            waiting.append(item.fget)
        elif isinstance(item, (type, types.ModuleType)):
            home = item.__module__ if isinstance(item, type) else item.__name__
            ours = (v for v in vars(item).values() if getattr(v, "__module__", home) == home)
            waiting += [value for value in ours if isinstance(value, (type, property, types.FunctionType))]
