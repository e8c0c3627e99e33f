"""Having `open` open another file in place of the one that it is given, under the name that it is given."""

from __future__ import annotations

import builtins
import io
import os
import sys
from typing import Any, Callable, Optional

Redirect = Callable[[str, str], Optional[str]]  # from a path and a mode to the other file


class StandIn:
    """It is no function, which would turn into a method where a class holds it, as pathlib's does."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(*args, **kwargs)
        except BaseException as error:  # the job's traceback should read as it would without us
            while error.__traceback__ and "/_trainmedic_probe/" in error.__traceback__.tb_frame.f_code.co_filename:
                error.__traceback__ = error.__traceback__.tb_next
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__name__)


def name_of(file: Any) -> str | None:
    return os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else None


def redirect(other_file: Redirect) -> None:
    original = builtins.open

    def open_(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if (name := name_of(file)) and isinstance(mode, str) and len(args) < 6 and (other := other_file(name, mode)):
            kwargs["opener"] = lambda _, flags: os.open(other, flags, 0o600)
        return original(file, mode, *args, **kwargs)

    stand_in = StandIn(original, open_)
    stand_in.__module__ = "builtins"
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    owners = [(builtins, "open"), (io, "open"), (sys.modules["_io"], "open"), (accessor, "open")]
    for owner, name in (*owners, (sys.modules.get("tokenize"), "_builtin_open")):
        if getattr(owner, name, None) is original:
            setattr(owner, name, stand_in)
