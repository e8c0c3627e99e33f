"""The files that a job was submitted with, and those that its programs have read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...exporters.protocol.pins import Seeds

Stamp = tuple[int, int, int]  # a file's size, and the times of the last changes to its content and to its inode


class Version(NamedTuple):
    stamp: Stamp
    digest: str  # empty where it is known only by its stamp


@dataclass(frozen=True)
class Snapshot:
    """The code and the settings at one time. The store holds what the digests stand for."""

    files: str = ""  # the digest of the list of versions by path
    commit: str | None = None
    diff: str = ""  # the digest of what was not committed
    edited: list[str] = field(default_factory=list)  # since the snapshot before it
    edits: str = ""  # the digest of those as a diff
    awaited: int | None = None  # the job that this one was submitted --after


@dataclass
class Input:
    """A file as a program first read it."""

    version: Version
    attempt: int
    is_copied: bool
    is_prepared: bool = False  # it was written after the attempt had begun, as by a wrapper
    is_reread: bool = False  # the program read it again after it had changed
    is_newcomer: bool = False  # only a restart's start-up read it, and it had changed since the program first began


@dataclass
class Inputs:
    """What the probe has reported since the newest snapshot."""

    read: dict[str, dict[str, Input]] = field(default_factory=dict)  # by program and path
    written: dict[str, list[str]] = field(default_factory=dict)  # by program. Empty: one without torch.
    appended: dict[str, list[str]] = field(default_factory=dict)
    seeds: dict[str, dict[str, Seeds]] = field(default_factory=dict)  # by program and rank, once it has trained
    scripts: list[str] = field(default_factory=list)
    copied_bytes: int = 0
    hashed_bytes: int = 0
