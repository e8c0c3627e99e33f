"""Collections take a third of the time that importing torch does, in each of the tests' many processes."""

import atexit
import gc

gc.set_threshold(500_000)
atexit.register(gc.freeze)
