"""The probe's one audit hook. Every interpreter imports it, so it is bare."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable

    Listener = Callable[[str, "tuple[Any, ...]"], object]

_listeners: "dict[str, list[Listener]]" = {}


def _hook(event: str, args: "tuple[Any, ...]") -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(event, args)


def listen(events: "Iterable[str]", listener: "Listener") -> None:
    """An error that the listener raises reaches the job."""
    if not _listeners:
        sys.addaudithook(_hook)
    for event in events:
        _listeners[event] = [*_listeners.get(event, ()), listener]
