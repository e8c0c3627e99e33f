"""Reading an attempt's spool folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainmedic.supervisord.runner import layout

_READ_BYTES = 1 << 20


class Tail:
    """Reads one stream onward from an offset, across its segments and over the gaps between them."""

    def __init__(self, folder: Path, stream: str) -> None:
        self._folder, self._stream = str(folder), stream
        self.offset = 0
        self.skipped = 0  # bytes that were rotated away just before what `read` last returned

    def _segments(self) -> list[tuple[int, str]]:
        try:
            return layout.segments(self._folder, self._stream)
        except FileNotFoundError:
            return []

    def read(self) -> bytes:
        segments = self._segments()
        current = max((index for index, (start, _) in enumerate(segments) if start <= self.offset), default=0)
        for start, path in segments[current:]:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                file.seek(max(0, self.offset - start))
                if data := file.read(_READ_BYTES):
                    self.skipped = max(0, start - self.offset)
                    self.offset += self.skipped + len(data)
                    return data
        return b""

    def catch_up(self, keep: int) -> None:
        """Jump to `keep` bytes before the end, if further behind than that."""
        for start, path in self._segments()[-1:]:
            with contextlib.suppress(FileNotFoundError):
                self.offset = max(self.offset, start + os.path.getsize(path) - keep)


class Spool:
    """What has been added to an attempt's streams since the last call."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tails = {name: Tail(folder, name) for name in layout.STREAMS}
        self._partial: dict[str, bytes] = {}
        self._remote_offsets: dict[str, int] = {}

    def journal(self) -> dict[str, dict[str, Any]]:
        return layout.read_journal(str(self.folder))

    def records(self) -> Iterator[dict[str, Any]]:
        for name in (layout.EVENTS, layout.STEPS, layout.PULSES):
            tail = self._tails[name]
            while data := tail.read():
                yield from self._whole_records(name, data)
                if name != layout.EVENTS:
                    tail.catch_up(2 * _READ_BYTES)  # each of these supersedes those before it
        for path in self.folder.glob("remote-*.jsonl"):
            offset = self._remote_offsets.get(path.name, 0)
            if path.stat().st_size > offset:
                with path.open("rb") as file:
                    file.seek(offset)
                    for data in iter(lambda: file.read(_READ_BYTES), b""):
                        yield from self._whole_records(path.name, data)
                    self._remote_offsets[path.name] = file.tell()

    def _whole_records(self, name: str, data: bytes) -> list[dict[str, Any]]:
        whole, _, rest = (self._partial.get(name, b"") + data).rpartition(b"\n")
        self._partial[name] = rest[-_READ_BYTES:]
        return layout.parse_records(whole)

    def newest_output(self) -> bytes:
        """New output, or its last 32 KiB. The start, where libraries say how they are set up, is never skipped."""
        tail = self._tails[layout.OUTPUT]
        if tail.offset > 256 << 10:
            tail.catch_up(32 << 10)
        return tail.read()

    def all_output(self) -> Iterator[bytes]:
        tail = Tail(self.folder, layout.OUTPUT)
        while data := tail.read():
            yield (gap_notice(tail.skipped) if tail.skipped else b"") + data


def gap_notice(skipped: int) -> bytes:
    return f"\n[trainmedic: {skipped:,} bytes of output were not kept]\n".encode()
