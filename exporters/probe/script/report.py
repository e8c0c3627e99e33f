"""Telling the agent what the script takes and what it looked for, once it begins to train."""

from __future__ import annotations

import multiprocessing.process
import os

from ...protocol.options import Option
from ...protocol.records import ScriptSeen
from ..channel import channel
from ..patching import Part
from ..process import identity, program
from . import parsers
from .looks import looks

framework_options: list[Option] = []  # the lengths that a framework has worked out
_part = Part("script report")
_has_told_of_child = False


def install() -> None:
    if identity.claimed_rank():
        return  # rank 0 speaks for all
    looks.start()
    os.register_at_fork(after_in_child=looks.stop)
    _part.wrap(multiprocessing.process.BaseProcess, "start", lambda call: _before_child())


def _before_child() -> None:
    """Under `mp.spawn`, the parent parses the options and never trains."""
    global _has_told_of_child
    if not _has_told_of_child and channel.rank is None:
        _has_told_of_child = True
        _send()


def before_first_step() -> None:
    looks.stop()
    if not channel.rank:
        _part.run(_send)


def _send() -> None:
    places = map(os.path.split, [*looks.missing, *looks.present])
    paths = [os.path.join(os.path.realpath(folder), name) for folder, name in places]
    patterns = [os.path.realpath(pattern) for pattern in looks.patterns]
    found = [*framework_options, *parsers.read()]
    channel.send(ScriptSeen(program.own_id(), found, paths, patterns, list(looks.documents)))
