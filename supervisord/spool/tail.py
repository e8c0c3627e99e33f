"""Reading one of a spool's streams as it grows."""

import bisect
import contextlib
import operator
import os
from pathlib import Path

from ...exporters.protocol import layout

READ_BYTES = 1 << 20


class Tail:
    """Reads one stream onward from an offset, across its segments and over the gaps between them."""

    def __init__(self, folder: Path, stream: str) -> None:
        self._folder, self._stream = str(folder), stream
        self.offset = 0
        self.skipped = 0  # bytes that were rotated away just before what `read` last returned
        self.is_at_end = False  # when `read` last returned anything
        self._names: list[str] = []
        self._segments: list[tuple[int, str]] = []

    def read(self, names: list[str] | None = None) -> bytes:
        """`names` are the folder's files, where the caller has them."""
        names = names_in(self._folder) if names is None else names
        if names != self._names:
            self._names, self._segments = names, layout.segments(self._folder, self._stream, names)
        current = max(bisect.bisect_right(self._segments, self.offset, key=operator.itemgetter(0)) - 1, 0)
        for start, path in self._segments[current:]:
            if data := read_from(path, max(0, self.offset - start)):
                self.skipped = max(0, start - self.offset)
                self.offset += self.skipped + len(data)
                self.is_at_end = len(data) < READ_BYTES and start == self._segments[-1][0]
                return data
        return b""

    def end(self) -> int:
        for start, path in layout.segments(self._folder, self._stream, names_in(self._folder))[-1:]:
            with contextlib.suppress(FileNotFoundError):
                return start + os.path.getsize(path)
        return 0

    def catch_up(self, keep: int) -> None:
        """Jump to `keep` bytes before the end, if further behind than that."""
        self.offset = max(self.offset, self.end() - keep)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def read_from(path: str, offset: int) -> bytes:
    """Opened anew each time, which is what makes NFS look for news."""
    try:
        file = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return b""
    try:
        waiting = os.fstat(file).st_size - offset
        return os.pread(file, min(waiting, READ_BYTES), offset) if waiting > 0 else b""
    finally:
        os.close(file)


def gap_notice(skipped: int) -> bytes:
    return f"\n[trainmedic: {skipped:,} bytes of output were not kept]\n".encode()
