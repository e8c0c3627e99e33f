"""The way out of the job: records to the runner, and the attempt's settings in."""

from __future__ import annotations

import collections
import errno
import json
import os
import select
import socket
import time
from typing import Any

from ..protocol import runs
from . import boot

with open(os.path.join(boot.folder, boot.SETTINGS)) as _file:
    settings: dict[str, Any] = json.load(_file)

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
NODE = "TRAINMEDIC_NODE"  # set by a runner that has a node of its own: machine, the node's name, and the pipe
_REMOTE_SECONDS = {"step": 1.0, "pulse": 5.0}  # the kinds that may be dropped, as the next one supersedes them
_REMOTE_BYTES = 64 << 20
_KINDS = {record: kind for kind, record in runs.KINDS.items()}


class Channel:
    """Never waits: a pipe write of one record is atomic, and survives the process being killed."""

    def __init__(self) -> None:
        self.rank: int | None = None
        self._pid = os.getpid()
        here = settings["host"]
        machine, name, self._pipe = json.loads(os.getenv(NODE) or "null") or (here, here, settings["pipe"])
        self._has_runner = socket.gethostname() == machine
        self.host: str = (self._has_runner and name) or os.getenv("SLURMD_NODENAME") or socket.gethostname()
        self._file: int | None = None
        self._remote = False
        self._due: dict[str, float] = {}
        self._unsent: collections.deque[bytes] = collections.deque(maxlen=1000)

    def _open(self) -> int:
        try:
            if not self._has_runner:
                raise FileNotFoundError
            # Open for reading too, so that a killed runner cannot bring SIGPIPE.
            return os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)
        except OSError:  # no runner here, as when the command itself calls srun: use the shared disk
            self._remote = True
            name = f"remote-{socket.gethostname()}-{self._pid}.jsonl"
            path = os.path.join(os.path.dirname(self._pipe), name)
            return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def tell(self, record: runs.RunRecord) -> None:
        self.send(_KINDS[type(record)], record._asdict())

    def send(self, kind: str, fields: dict[str, Any]) -> None:
        record = {"type": kind, "rank": self.rank, "pid": self._pid, "time": time.time(), **fields}
        line = (_encode(record) + "\n").encode()
        while len(line) > select.PIPE_BUF:  # a longer write could interleave with another rank's
            del record[max(list(record)[4:], key=lambda name: len(_encode(record[name])))]
            line = (_encode(record) + "\n").encode()
        if kind not in _REMOTE_SECONDS:
            self._unsent.append(line)
        try:
            if self._file is None:
                self._file = self._open()
            while self._unsent and kind != "pulse":  # which comes from another thread
                unsent = self._unsent.popleft()
                try:
                    os.write(self._file, unsent)
                except OSError:
                    self._unsent.appendleft(unsent)
                    raise
            if kind in _REMOTE_SECONDS and (not self._remote or self._is_due(self._file, kind, fields)):
                os.write(self._file, line)
        except OSError as error:
            if error.errno == errno.EBADF:  # the job closed it
                self._file = None

    def _is_due(self, file: int, kind: str, fields: dict[str, Any]) -> bool:
        """Nothing rotates a remote rank's file, so it takes few steps, and fewer once it is large."""
        now = time.monotonic()
        if now < self._due.get(kind, 0.0) and not 0 < fields.get("bad", 0) <= 10:
            return False
        self._due[kind] = now + _REMOTE_SECONDS[kind] * 60 ** (os.fstat(file).st_size // _REMOTE_BYTES)
        return True

    def after_fork(self) -> None:
        self.rank, self._pid = None, os.getpid()
        self._unsent.clear()
        if self._remote:
            self._file = None


channel = Channel()
os.register_at_fork(after_in_child=channel.after_fork)
