"""Reading an attempt's spool folder."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...exporters.protocol import journal, layout

_READ_BYTES = 1 << 20


class Tail:
    """Reads one stream onward from an offset, across its segments and over the gaps between them."""

    def __init__(self, folder: Path, stream: str) -> None:
        self._folder, self._stream = str(folder), stream
        self.offset = 0
        self.skipped = 0  # bytes that were rotated away just before what `read` last returned

    def read(self, names: list[str] | None = None) -> bytes:
        """`names` are the folder's files, where the caller has them."""
        segments = layout.segments(self._folder, self._stream, _names(self._folder) if names is None else names)
        current = max((index for index, (start, _) in enumerate(segments) if start <= self.offset), default=0)
        for start, path in segments[current:]:
            if data := _read_from(path, max(0, self.offset - start)):
                self.skipped = max(0, start - self.offset)
                self.offset += self.skipped + len(data)
                return data
        return b""

    def end(self) -> int:
        for start, path in layout.segments(self._folder, self._stream, _names(self._folder))[-1:]:
            with contextlib.suppress(FileNotFoundError):
                return start + os.path.getsize(path)
        return 0

    def catch_up(self, keep: int) -> None:
        """Jump to `keep` bytes before the end, if further behind than that."""
        self.offset = max(self.offset, self.end() - keep)


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def _read_from(path: str, offset: int) -> bytes:
    """Opened anew each time, which is what makes NFS look for news."""
    try:
        file = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return b""
    try:
        waiting = os.fstat(file).st_size - offset
        return os.pread(file, min(waiting, _READ_BYTES), offset) if waiting > 0 else b""
    finally:
        os.close(file)


class Spool:
    """What has been added to one runner's streams since the last call. Times are on the agent's clock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal: dict[str, dict[str, Any]] = {}  # as `read_journal` last found it
        self._journal_path, self._journal_size = str(folder / layout.JOURNAL), 0
        self._tails = {name: Tail(folder, name) for name in layout.STREAMS}
        self._partial: dict[str, bytes] = {}
        self._remote_offsets: dict[str, int] = {}
        self._names: list[str] = []

    @property
    def host(self) -> str:
        return str(self.journal.get("runner", {}).get("host", ""))

    @property
    def clock(self) -> float:
        return float(self.journal.get("runner", {}).get("clock", 0))

    def read_journal(self) -> None:
        if news := _read_from(self._journal_path, self._journal_size):
            self.journal, self._journal_size = journal.read(str(self.folder)), self._journal_size + len(news)

    def records(self) -> Iterator[dict[str, Any]]:
        self._names = _names(str(self.folder))
        if "runner" not in self.journal:
            self.read_journal()
        for name in (layout.EVENTS, layout.STEPS, layout.HEARTBEATS):
            tail = self._tails[name]
            while data := tail.read(self._names):
                yield from self._whole_records(name, data)
                if name != layout.EVENTS and len(data) == _READ_BYTES:
                    tail.catch_up(2 * _READ_BYTES)  # each of these supersedes those before it
        for name in (name for name in self._names if name.startswith("remote-")):
            while data := _read_from(f"{self.folder}/{name}", offset := self._remote_offsets.get(name, 0)):
                self._remote_offsets[name] = offset + len(data)
                yield from self._whole_records(name, data)

    def _whole_records(self, name: str, data: bytes) -> list[dict[str, Any]]:
        whole, _, rest = (self._partial.get(name, b"") + data).rpartition(b"\n")
        self._partial[name] = rest[-_READ_BYTES:]
        records = layout.parse_records(whole)
        if clock := self.clock:
            for record in records:
                record |= {key: record[key] + clock for key in ("time", "safe_time") if record.get(key)}
        return records

    def newest_output(self) -> bytes:
        """New output, or its last 32 KiB. The start, where libraries say how they are set up, is never skipped."""
        tail = self._tails[layout.OUTPUT]
        data = tail.read(self._names)
        if len(data) > 32 << 10 and tail.offset - len(data) > 256 << 10:
            tail.offset -= len(data)
            tail.catch_up(32 << 10)
            return tail.read()
        return data

    def output_size(self) -> int:
        return self._tails[layout.OUTPUT].end()

    def all_output(self, end: float = math.inf) -> Iterator[bytes]:
        tail = Tail(self.folder, layout.OUTPUT)
        while tail.offset < end and (data := tail.read()):
            yield (gap_notice(tail.skipped) if tail.skipped else b"") + data[
                : int(len(data) - max(tail.offset - end, 0))
            ]


def gap_notice(skipped: int) -> bytes:
    return f"\n[trainmedic: {skipped:,} bytes of output were not kept]\n".encode()
