"""The one edge between typed values and JSON."""

import dataclasses
import enum
import functools
import json
import typing
from dataclasses import dataclass, field
from typing import Any, Callable, ClassVar, Dict, Generic, Iterable, List, Optional, Tuple, Type, TypeVar

T = TypeVar("T")
_Loader = Optional[Callable[[Any], Any]]  # None where the JSON value is the typed one already
_ATOMIC_BYTES = 4096  # PIPE_BUF: a longer write to a pipe could interleave with another rank's
_FRAGMENT_CHARACTERS = 1900  # escaping at most doubles them
_LONGEST_LINE, _MOST_UNFINISHED = 1 << 20, 256
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=vars).encode


class StrEnum(str, enum.Enum):
    """As Python 3.11 has it."""

    def __str__(self) -> str:
        return str(self.value)

    def __reduce_ex__(self, protocol: object) -> Tuple[Any, ...]:
        return type(self), (self.value,)  # some versions pickle it by `getattr`, which no ssh host may send


@dataclass
class Tagged:
    """A value that is written as one line of JSON, with its `KIND` under "type"."""

    KIND: ClassVar[str]
    time: float = field(default=0.0, init=False)


L = TypeVar("L", bound=Tagged)


def encode(value: object) -> bytes:
    """A dataclass becomes an object, and a named tuple an array."""
    return _to_json(value).encode()


def decode(kind: Type[T], data: bytes) -> T:
    return load(kind, json.loads(data))


def dump(value: object) -> Any:
    """As `encode`, but to dicts and lists."""
    if isinstance(value, (list, tuple)):
        return [dump(item) for item in value]
    if isinstance(value, dict):
        return {key: dump(item) for key, item in value.items()}
    return dump(vars(value)) if dataclasses.is_dataclass(value) else value


def load(kind: Type[T], value: Any) -> T:
    """A field that is missing gets its default, and one that is unknown is dropped: so each release reads the last.

    Numbers and texts are taken as they come, because a job's own values, such as its options, can be of any type.
    """
    loader = _loader(typing.cast(Any, kind))
    return typing.cast(T, loader(value) if loader else value)


@functools.lru_cache(maxsize=None)
def _loader(kind: Any) -> _Loader:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is list:
        each = _loader(parts[0])
        return each and (lambda values: [each(value) for value in values])
    if origin is tuple:
        item = _loader(parts[0]) if parts[-1] is Ellipsis else None
        return (lambda values: tuple(map(item, values))) if item else tuple
    if origin is dict:
        return _dict_loader(int if parts[0] is int else _loader(parts[0]), _loader(parts[1]))
    if type(None) in parts:
        present = _loader(parts[0])
        return present and (lambda value: None if value is None else present(value))
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return _class_loader(kind)
    return kind if isinstance(kind, enum.EnumMeta) else None


def _dict_loader(of_key: _Loader, of_value: _Loader) -> _Loader:
    if not (of_key or of_value):
        return None
    return lambda values: {
        of_key(key) if of_key else key: of_value(value) if of_value else value for key, value in values.items()
    }


def _class_loader(kind: Any) -> _Loader:
    hints = typing.get_type_hints(kind)
    names = getattr(kind, "_fields", None) or [each.name for each in dataclasses.fields(kind)]
    loaders = {name: loader for name in names if (loader := _loader(hints[name]))}
    fields = getattr(kind, "__dataclass_fields__", {})
    set_later = [name for name, each in fields.items() if not each.init]
    known, is_plain_row = frozenset(names), not (fields or loaders)

    def load_one(given: Any) -> Any:
        if is_plain_row and type(given) is list and len(given) == len(names):  # as each frame of a stack is
            return tuple.__new__(kind, given)
        values = dict(given if isinstance(given, dict) else zip(names, given))
        for name in values.keys() - known:
            del values[name]
        for name in loaders.keys() & values.keys():
            values[name] = loaders[name](values[name])
        later = {name: values.pop(name) for name in set_later if name in values}
        made = kind(**values)
        for name, value in later.items():
            setattr(made, name, value)
        return made

    return load_one


@functools.lru_cache(maxsize=None)
def _defaults(kind: Any) -> Dict[str, object]:
    return {each.name: each.default for each in dataclasses.fields(kind)}


def to_line(value: Tagged) -> bytes:
    """Without the fields that have their default."""
    defaults = _defaults(typing.cast(Any, type(value)))
    fields = {name: given for name, given in vars(value).items() if given is not defaults[name]}
    return (_to_json({"type": value.KIND, **fields}) + "\n").encode()


def to_atomic_lines(value: Tagged, writer: int) -> List[bytes]:
    """One line, or fragments of it where a pipe would not take it in one piece. `writer` is the process's id."""
    line = to_line(value)
    if len(line) <= _ATOMIC_BYTES:
        return [line]
    text, whole = line.decode(), f"{writer} {value.time}"
    pieces = [text[start : start + _FRAGMENT_CHARACTERS] for start in range(0, len(text), _FRAGMENT_CHARACTERS)]
    return [
        encode({"type": value.KIND, "fragment": (whole, index, len(pieces)), "text": piece}) + b"\n"
        for index, piece in enumerate(pieces)
    ]


def kind_of(line: bytes) -> Optional[str]:
    try:
        return str(json.loads(line)["type"])
    except (ValueError, LookupError, TypeError):
        return None


def _parsed(lines: List[bytes]) -> List[Any]:
    """All at once, which takes half the time, unless one of them is torn."""
    try:
        return typing.cast(List[Any], json.loads(b"[%b]" % b",".join(lines)))
    except ValueError:
        middle = len(lines) // 2
        return _parsed(lines[:middle]) + _parsed(lines[middle:]) if middle else []


class LineDecoder(Generic[L]):
    """Takes a stream's bytes as they come. A line that a crash or a full disk has torn is skipped."""

    def __init__(self, kinds: Iterable[Type[L]]) -> None:
        self._kinds = {kind.KIND: kind for kind in kinds}
        self._partial = b""
        self._unfinished: Dict[Tuple[str, str], List[str]] = {}

    def feed(self, data: bytes) -> List[L]:
        *lines, rest = (self._partial + data).split(b"\n")
        self._partial = rest[-_LONGEST_LINE:]
        found = []
        for fields in _parsed(list(filter(None, lines))):
            try:
                if "fragment" not in fields or (fields := self._joined(fields)):
                    found.append(load(self._kinds[fields["type"]], fields))
            except (ValueError, LookupError, TypeError, AttributeError):
                continue
        return found

    def _joined(self, fragment: Any) -> Any:
        """The fields of the whole line, once this is its last fragment."""
        whole, index, count = fragment["fragment"]
        pieces = self._unfinished.pop((fragment["type"], whole), [])
        if index != len(pieces):
            return None
        pieces.append(fragment["text"])
        if len(pieces) == count:
            return json.loads("".join(pieces))
        self._unfinished[fragment["type"], whole] = pieces
        if len(self._unfinished) > _MOST_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return None
