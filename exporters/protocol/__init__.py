"""Every record and order of the spool, defined once for probe, runner and agent.

It runs on Python 3.8 with the standard library alone. `wire` reads these modules' annotations at run time, so they
are spelt as 3.8 knows them.
"""
