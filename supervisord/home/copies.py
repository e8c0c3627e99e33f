"""The store of pinned copies. Each content is stored once, for all jobs.

Copies lie together in packs, because making thousands of small files takes seconds on a shared disk. A pack is a line
that lists digests and sizes, and then the contents. It never changes.
"""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...exporters.protocol.pins import digest_of


class _Place(NamedTuple):
    pack: Path
    offset: int
    size: int


class Copies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places: dict[str, _Place] | None = None
        self._lock = threading.RLock()
        self._users = 0

    def _index(self) -> dict[str, _Place]:
        with self._lock:
            if self._places is None:
                self._places = {}
                for pack in self._folder.glob("*.pack"):
                    with contextlib.suppress(OSError, ValueError), pack.open("rb") as file:
                        self._places |= _places_in(pack, file.readline(), os.fstat(file.fileno()).st_size)
            return self._places

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """From `put` until the digests are written down, so that no sweep takes the copies for unused."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    def put(self, contents: Iterable[bytes]) -> list[str]:
        """Returns their digests."""
        given, index = [(digest_of(content), content) for content in contents], self._index()
        if new := {digest: content for digest, content in given if digest not in index}:
            head = json.dumps({digest: len(content) for digest, content in new.items()}).encode() + b"\n"
            self._folder.mkdir(mode=0o700, exist_ok=True)
            pack = self._folder / f"{digest_of(head)}.pack"
            temporary = pack.with_suffix(f".{threading.get_ident()}")
            try:
                with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb", 1 << 20) as file:
                    file.writelines([head, *new.values()])
                temporary.replace(pack)
            finally:
                temporary.unlink(missing_ok=True)
            with self._lock:
                self._index().update(_places_in(pack, head, pack.stat().st_size))
        return [digest for digest, _ in given]

    def has(self, digest: str) -> bool:
        return digest in self._index()

    def get(self, digest: str) -> bytes | None:
        """None if it is gone, or was torn by a power cut."""
        if place := self._index().get(digest):
            with contextlib.suppress(OSError), place.pack.open("rb") as file:
                if digest_of(content := os.pread(file.fileno(), place.size, place.offset)) == digest:
                    return content
            self._index().pop(digest, None)
        return None

    def sweep(self, in_use: Callable[[], set[str]]) -> int:
        """Removes the packs that hold none of those digests. Returns the bytes that are freed."""
        with self._lock:
            if self._users:
                return 0
            wanted = {place.pack for digest in in_use() if (place := self._index().get(digest))}
            unused = {pack: pack.stat().st_size for pack in self._folder.glob("*") if pack not in wanted}
            for pack in unused:
                pack.unlink()
            self._places = None
            return sum(unused.values())


def _places_in(pack: Path, head: bytes, pack_size: int) -> dict[str, _Place]:
    found, offset = {}, len(head)
    for digest, size in json.loads(head).items():
        found[digest], offset = _Place(pack, offset, size), offset + size
    return found if offset == pack_size else {}
