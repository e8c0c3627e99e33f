"""The job's parent: one small process per attempt that outlives terminal and agent.

Each attempt runs its own copy of this package, so it uses only the standard library and relative
imports, and runs on Python 3.8 and up.
"""
