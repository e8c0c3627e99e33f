"""Reading TOML as people save it, with errors that name the file, the line and the fix."""

import codecs
import datetime
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

from ..model.errors import UserError, suggestion

_LARGEST = 1 << 20
_KINDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}
_KINDS |= {list: "a list", dict: "a table", datetime.datetime: "a date with a time", datetime.time: "a time"}


def decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        # Only comments may be in another encoding: a guess would change a name or a path.
        return data.decode(errors="surrogateescape")


def load(path: Path) -> "Table":
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _LARGEST:
        raise UserError(f"{path} is larger than 1 MiB. Is it the right file?")
    lines = re.split(r"\r\n|\r|\n", decode(data))
    try:
        return Table(tomllib.loads("\n".join(lines)), str(path), lines)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        found = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        number = int(found[2]) if found and found[2] else len("\n".join(lines).rstrip().split("\n"))
        curly = any(quote in lines[number - 1] for quote in "“”‘’＝\xa0\u3000")
        hint = 'Use plain " quotes, = and spaces.' if curly else 'Settings are written key = "text", and tables [name].'
        raise UserError(f"{path}, line {number}: not valid TOML: {found[1] if found else error}. {hint}") from None


class Table:
    """A table that knows where in its file it stands."""

    def __init__(self, values: dict[str, Any], file: str, lines: list[str], start: int = 0) -> None:
        self.values, self._file, self._lines, self._start = values, file, lines, start

    @property
    def is_file(self) -> bool:
        return bool(self._lines)

    def _places(self, key: str) -> list[int]:
        pattern = re.compile(rf"""(?:^|[\s\[{{,.])["']?{re.escape(key)}["']?\s*[=\].]""")
        lines = enumerate(self._lines[self._start :], self._start)
        return [index for index, line in lines if pattern.search(line.partition("#")[0])]

    def fail(self, key: str, problem: str) -> NoReturn:
        index = next(iter(self._places(key)), self._start)
        where = f"{self._file}, line {index + 1}: " if self._lines else ""
        raise UserError(where + problem)

    def check(self, kinds: Mapping[str, type | tuple[type, ...]]) -> None:
        for key, value in self.values.items():
            if key not in kinds:
                self.fail(key, f"unknown key {key!r}. {suggestion(key, kinds)}")
            wanted = kind if isinstance(kind := kinds[key], tuple) else (kind,)
            if type(value) not in wanted and not (type(value) is int and float in wanted):
                self.fail(key, f"{key} must be {' or '.join(_KINDS[kind] for kind in wanted)}.")
            if self._lines and not isinstance(value, dict) and re.search(r"\\udc[89a-f]", ascii(value)):
                self.fail(key, f"{key} is not in UTF-8. Save the file as UTF-8.")

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.values.get(key, default)
        if value is None:
            self.fail(key, f"{key} is missing. Choose from: {', '.join(sorted(choices))}.")
        value = value.strip().lower() if isinstance(value, str) else value
        if value not in choices:
            self.fail(key, f"unknown {key} {value!r}. {suggestion(str(value), choices)}")
        return str(value)

    def words(self, key: str) -> list[str]:
        value = self.values.get(key, [])
        words = [value] if isinstance(value, str) else value
        if not all(isinstance(word, str) and word.strip("* ") for word in words):
            self.fail(key, f"{key} must be a list of texts in quotes, none of them empty.")
        return list(words)

    def table(self, key: str) -> "Table":
        if not isinstance(self.values.get(key, {}), dict):
            self.fail(key, f"{key} must be a table.")
        return Table(self.values.get(key, {}), self._file, self._lines, next(iter(self._places(key)), self._start))

    def tables(self, key: str) -> list["Table"]:
        rows = self.values.get(key, [])
        rows = [rows] if isinstance(rows, dict) else rows
        if not all(isinstance(row, dict) for row in rows):
            self.fail(key, f"write each of {key} as a [[{key}]] table.")
        places = self._places(key) or [0]
        return [Table(row, self._file, self._lines, places[min(i, len(places) - 1)]) for i, row in enumerate(rows)]
