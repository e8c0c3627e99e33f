"""Arguments that must reach one start of a script inside a wrapper."""

import json
import os
import sys

from . import options
from .arguments import merge, substitute


def apply(path: str) -> None:
    with open(path) as file:
        edits = json.load(file).get(os.path.basename(options.target()[0]), ())
    for edit in edits:
        from . import program

        if not edit["program"] or (edit["program"] == program.own_id() and program.is_started_here()):
            sys.argv[1:] = merge(substitute(sys.argv[1:], edit["replace"]), edit["arguments"], edit["front"])
