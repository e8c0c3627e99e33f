"""Building a tiny library for the dynamic loader to preload into the job's processes.

It is built where it runs, because nodes can differ in their architecture. It needs no header and links to no
particular libc.
"""

from __future__ import annotations

import os
import shutil
import subprocess

_SECONDS = 20


def find_compiler(path: str) -> str | None:
    path = f"{os.defpath}:{path}"
    return next(filter(None, (shutil.which(name, path=path) for name in ("cc", "gcc", "clang"))), None)


def build(source: str, library: str, path: str) -> bool:
    if not (compiler := find_compiler(path)):
        return False
    flags = ["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-fno-builtin", "-s"]
    try:
        if not os.path.exists(library):
            command, env = [compiler, *flags, "-o", f"{library}.new", "-x", "c", "-"], {"PATH": f"{os.defpath}:{path}"}
            subprocess.run(command, input=source.encode(), env=env, capture_output=True, timeout=_SECONDS)
            os.rename(f"{library}.new", library)
        # On a noexec disk, or with a space in its path, the loader would complain in every process of the job.
        tried = subprocess.run(
            ["/bin/sh", "-c", ":"], env={"LD_PRELOAD": library}, capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return not (tried.returncode or tried.stderr)


def with_library(env: dict[str, str], library: str) -> dict[str, str]:
    return {"LD_PRELOAD": ":".join(filter(None, [env.get("LD_PRELOAD"), library]))}
