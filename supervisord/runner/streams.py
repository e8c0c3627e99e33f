"""Bounded, append-only streams that a full or stalled disk cannot back up into the job."""

from __future__ import annotations

import contextlib
import os
import threading

from ...exporters.protocol import layout

SEGMENT_BYTES = 16 << 20
BACKLOG_BYTES = 8 << 20
STALL_SECONDS = 1.0


class Segments:
    """Files named by the offset of their first byte. The first and the newest few are kept."""

    def __init__(self, folder: str, name: str, count: int, size: int = SEGMENT_BYTES) -> None:
        self._folder, self._name, self._count, self._size = folder, name, count, size
        self._file: int | None = None
        self._start = self._position = 0
        for offset, path in layout.segments(folder, name)[-1:]:
            self._position = offset + os.path.getsize(path)

    @property
    def position(self) -> int:
        return self._position

    def write(self, offset: int, data: bytes) -> int:
        """Put `data` at `offset` of the stream, and return how many bytes the disk took."""
        try:
            if self._file is None or offset != self._position or offset - self._start >= self._size:
                self._file = self._begin(offset)
            written = os.write(self._file, data)
        except OSError:
            return 0
        self._position += written
        return written

    def _begin(self, offset: int) -> int:
        if self._file is not None:
            file, self._file = self._file, None
            os.close(file)
        existing = [path for _, path in layout.segments(self._folder, self._name)]
        filled = [path for path in existing if os.path.getsize(path)]
        keep = filled[:1] + filled[1:][2 - self._count :]
        for path in set(existing) - set(keep):
            with contextlib.suppress(OSError):
                os.unlink(path)
        self._start = self._position = offset
        path = os.path.join(self._folder, layout.segment_name(self._name, offset))
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


class Stream:
    """Writes on a thread of its own. While the disk takes nothing, the newest bytes wait in memory."""

    def __init__(self, segments: Segments) -> None:
        self._segments = segments
        self._backlog = bytearray()
        self._offset = segments.position  # of the backlog's first byte
        self._stalled = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write_for_ever, daemon=True).start()

    def append(self, data: bytes) -> None:
        with self._changed:
            if not self._stalled:
                self._stalled = not self._changed.wait_for(lambda: len(self._backlog) < BACKLOG_BYTES, STALL_SECONDS)
            self._backlog += data
            if len(self._backlog) > 2 * BACKLOG_BYTES:
                self._forget_before(self._offset + len(self._backlog) - BACKLOG_BYTES)
            self._changed.notify_all()

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._backlog, timeout)

    def _forget_before(self, offset: int) -> None:
        if offset > self._offset:
            del self._backlog[: offset - self._offset]
            self._offset = offset

    def _write_for_ever(self) -> None:
        pause = threading.Event()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                offset, data = self._offset, bytes(self._backlog)
            written = self._segments.write(offset, data)
            with self._changed:
                self._stalled = not written
                self._forget_before(offset + written)
                self._changed.notify_all()
            if not written:
                pause.wait(0.5)
