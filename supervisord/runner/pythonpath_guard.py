"""Keeping the probe on PYTHONPATH when a wrapper replaces or unsets that.

No variable of Python's survives `PYTHONPATH=src python train.py`, and nothing may be installed into the job's
environment. So the dynamic loader does it: a tiny preloaded library puts our folder back as each Python starts.
It is built where it runs, because nodes can differ in their architecture. Without a compiler the job runs without it.
"""

from __future__ import annotations

import os
import shutil
import subprocess

from ...exporters.protocol import layout

LIBRARY = "pythonpath.so"
_SECONDS = 20
# It needs no header and links to no particular libc. In a program that is no Python it does nothing.
_SOURCE = r"""
typedef __SIZE_TYPE__ size_t;
char *getenv(const char *);
int setenv(const char *, const char *, int), strncmp(const char *, const char *, size_t);
int snprintf(char *, size_t, const char *, ...);
size_t strlen(const char *);
void Py_Initialize(void) __attribute__((weak));

__attribute__((constructor)) static void put_back(void) {
    const char *site = getenv(SITE_VARIABLE), *path = getenv("PYTHONPATH");
    if (!Py_Initialize || !site) return;
    if (!path) path = "";
    size_t length = strlen(site);
    if (!strncmp(path, site, length) && (path[length] == ':' || !path[length])) return;
    char joined[length + strlen(path) + 2];
    snprintf(joined, sizeof joined, *path ? "%s:%s" : "%s", site, path);
    setenv("PYTHONPATH", joined, 1);
}
"""


def variables(folder: str, env: dict[str, str]) -> dict[str, str]:
    """What to add to the job's environment."""
    site, library = env.get("PYTHONPATH", "").partition(":")[0], os.path.join(folder, LIBRARY)
    preload = {"LD_PRELOAD": ":".join(filter(None, [env.get("LD_PRELOAD"), library]))}
    return {layout.SITE_VARIABLE: site, **(preload if _build(library, env.get("PATH", "")) else {})}


def _build(library: str, path: str) -> bool:
    path = f"{os.defpath}:{path}"
    compiler = next(filter(None, (shutil.which(name, path=path) for name in ("cc", "gcc", "clang"))), None)
    if not compiler:
        return False
    flags = ["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-s", f'-DSITE_VARIABLE="{layout.SITE_VARIABLE}"']
    try:
        if not os.path.exists(library):
            command = [compiler, *flags, "-o", f"{library}.new", "-x", "c", "-"]
            subprocess.run(command, input=_SOURCE.encode(), env={"PATH": path}, capture_output=True, timeout=_SECONDS)
            os.rename(f"{library}.new", library)
        # On a noexec disk, or with a space in its path, the loader would complain in every process of the job.
        tried = subprocess.run(
            ["/bin/sh", "-c", ":"], env={"LD_PRELOAD": library}, capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return not (tried.returncode or tried.stderr)


def without_it(env: dict[str, str]) -> dict[str, str]:
    """For a job or an agent that is started from inside another job."""
    others = [each for each in env.get("LD_PRELOAD", "").split(":") if each and os.path.basename(each) != LIBRARY]
    kept = {name: value for name, value in env.items() if name not in ("LD_PRELOAD", layout.SITE_VARIABLE)}
    return {**kept, "LD_PRELOAD": ":".join(others)} if others else kept
