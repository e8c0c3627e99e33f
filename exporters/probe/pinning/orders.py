"""Carrying out the attempt's pins as an interpreter starts. Most interpreters have none, and import little."""

from __future__ import annotations

import json
import os

from .. import startup
from ..process import options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...protocol.pins import Seeds


def carry_out(path: str) -> Seeds | None:
    """Returns the seeds that this process first had."""
    with open(path) as file:
        given = json.load(file)
    is_known = (
        os.path.basename(options.target()[0]) in given["scripts"] or "--multiprocessing-fork" in startup.arguments
    )
    if not (is_known or given["edited"] or os.path.exists(os.path.join(startup.folder, startup.LATER_PINS))):
        return None
    from ...protocol import pins, wire
    from ..patching import Part
    from ..process import program
    from . import repeats, seeds
    from .serving import Serving

    order, own = wire.load(pins.Pins, given), program.peek_id() if is_known else ""
    Part("pinned files").run(Serving(order, own).install)
    Part("repeated results").run(repeats.install, order.results.get(own, {}), order.folder)
    return order.seeds.get(own, {}).get(seeds.rank())
