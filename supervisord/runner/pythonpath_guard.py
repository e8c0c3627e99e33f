"""Keeping the probe on PYTHONPATH when a wrapper replaces or unsets that.

No variable of Python's survives `PYTHONPATH=src python train.py`, and nothing may be installed into the job's
environment. So the dynamic loader does it: a tiny preloaded library puts our folder back as each Python starts.
Without a compiler the job runs without it.
"""

from __future__ import annotations

import os

from ...exporters.protocol import layout
from . import pinned_wrappers, preload

LIBRARY = "pythonpath.so"
# In a program that is no Python it does nothing.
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
    is_built = preload.build(f'#define SITE_VARIABLE "{layout.SITE_VARIABLE}"{_SOURCE}', library, env.get("PATH", ""))
    return {layout.SITE_VARIABLE: site, **(preload.with_library(env, library) if is_built else {})}


def without_it(env: dict[str, str]) -> dict[str, str]:
    """For a job or an agent that is started from inside another job."""
    libraries, names = (
        (LIBRARY, pinned_wrappers.LIBRARY),
        ("LD_PRELOAD", layout.SITE_VARIABLE, pinned_wrappers.VARIABLE),
    )
    others = [each for each in env.get("LD_PRELOAD", "").split(":") if each and os.path.basename(each) not in libraries]
    kept = {name: value for name, value in env.items() if name not in names}
    return {**kept, "LD_PRELOAD": ":".join(others)} if others else kept
