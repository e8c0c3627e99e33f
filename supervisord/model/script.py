"""What a training script has shown of how it can resume."""

import enum
from typing import NamedTuple

from ...exporters.protocol.options import Option


class Search(enum.IntEnum):
    """How far it looked for its checkpoint by itself, before it trained."""

    NONE = 0
    FOLDER = 1  # it asked whether the folder exists, as also a script does that only creates it
    CHECKPOINT = 2


class Script(NamedTuple):
    options: list[Option]
    search: Search = Search.NONE
