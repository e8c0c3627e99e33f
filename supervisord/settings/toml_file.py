"""Reading TOML as people save it, with errors that name the file, the line and the fix."""

import json
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..model.errors import UserError

_LARGEST = 1 << 20


def decode(data: bytes) -> str:
    """Only comments may be in an encoding that is no Unicode: a guess would change a name or a path."""
    return data.decode(json.detect_encoding(data), errors="surrogateescape")


def load(path: Path) -> "Table":
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _LARGEST:
        raise UserError(f"{path} is larger than 1 MiB. Is it the right file?")
    try:
        lines = re.split(r"\r\n|\r|\n", decode(data))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text, or is cut short. Save it as UTF-8.") from None
    try:
        table = Table(tomllib.loads("\n".join(lines)), str(path), lines)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        found = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        number = int(found[2]) if found and found[2] else len("\n".join(lines).rstrip().split("\n"))
        curly = any(quote in lines[number - 1] for quote in "“”‘’＝\xa0\u3000")
        hint = 'Use plain " quotes, = and spaces.' if curly else 'Settings are written key = "text", and tables [name].'
        raise UserError(f"{path}, line {number}: not valid TOML: {found[1] if found else error}. {hint}") from None
    table.refuse_other_encodings()
    return table


class Table:
    """Values as they were written, which know where in their file they stand. Flags and requests have no file."""

    def __init__(self, values: dict[str, Any], file: str = "", lines: Sequence[str] = (), start: int = 0) -> None:
        self.values, self._file, self._lines, self._start = values, file, lines, start

    @property
    def is_file(self) -> bool:
        return bool(self._lines)

    def _places(self, key: str) -> list[int]:
        pattern = re.compile(rf"""(?:^|[\s\[{{,.])["']?{re.escape(key)}["']?\s*[=\].]""")
        lines = enumerate(self._lines[self._start :], self._start)
        return [index for index, line in lines if pattern.search(line.partition("#")[0])]

    def error(self, key: str, problem: str) -> UserError:
        index = next(iter(self._places(key)), self._start)
        return UserError(f"{self._file}, line {index + 1}: {problem}" if self._lines else problem)

    def fail(self, key: str, problem: str) -> NoReturn:
        raise self.error(key, problem)

    def with_values(self, values: dict[str, Any]) -> "Table":
        return Table(values, self._file, self._lines, self._start)

    def part(self, key: str, values: dict[str, Any], index: int = 0) -> "Table":
        """The table under that key, or that one of its [[tables]]."""
        places = self._places(key) or [self._start]
        return Table(values, self._file, self._lines, places[min(index, len(places) - 1)])

    def refuse_other_encodings(self) -> None:
        for key, value in self.values.items():
            for index, item in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(item, dict):
                    self.part(key, item, index).refuse_other_encodings()
                elif re.search(r"\\udc[89a-f]", ascii(item)):
                    self.fail(key, f"{key} is not in UTF-8. Save the file as UTF-8.")
