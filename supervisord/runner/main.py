"""`python -m runner SPOOL`: start the attempt in that folder, or take over from a runner that died.

`python -m runner ATTEMPT MASTER`: do that for this node of a Slurm job, and stay until it has ended.
"""

import sys

from ...exporters.protocol import title
from . import attempt, node


def main() -> None:
    title.rename("runner")
    if len(sys.argv) > 2:
        sys.exit(attempt.stay(node.prepare_in_slurm(*sys.argv[1:3])))
    attempt.detach(sys.argv[1])
