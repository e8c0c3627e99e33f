"""`python -m runner SPOOL`: start the attempt in that folder, or take over from a runner that died."""

import sys

from .attempt import main

if __name__ == "__main__":
    main(sys.argv[1])
