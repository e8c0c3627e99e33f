"""The probe: loaded into the job by `sitecustomize`, where it reports on each rank and applies adjustments.

Each attempt runs its own copy under the name `_trainmedic_probe`, in the job's Python. So it uses only
the standard library, the job's own torch and relative imports, and runs on Python 3.8 and up.
"""
