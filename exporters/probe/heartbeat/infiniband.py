"""Whether NCCL uses the InfiniBand that the machine has. It says so itself only under NCCL_DEBUG=INFO."""

from __future__ import annotations

import os
import sys

from ...protocol.records import InfinibandUnused
from ..channel import channel
from ..patching import Part
from ..process import identity
from . import resources


class Network:
    def __init__(self) -> None:
        self._part, self._count = Part("network check"), 0

    def after_step(self) -> None:
        self._count += 1
        if self._count == 3:  # NCCL connects lazily
            self._part.run(_check)


def _check() -> None:
    distributed, size = sys.modules["torch"].distributed, identity.world_size()
    has_nodes = size > int(os.getenv("LOCAL_WORLD_SIZE") or size)
    if has_nodes and distributed.is_initialized() and "nccl" in str(distributed.get_backend()):
        unused = resources.unused_adapters()
        if unused:
            channel.send(InfinibandUnused(unused, channel.host))
