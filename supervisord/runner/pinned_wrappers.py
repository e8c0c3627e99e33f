"""Having a shell read the pinned copy of a script that has been edited, under the script's own name.

The probe does this within Python. For every other program a preloaded library does, and only in an attempt that
needs it. The copies lie in a folder that mirrors the real paths, so the library needs no list.
"""

from __future__ import annotations

import os
import shutil

from . import preload

LIBRARY, VARIABLE = "pinned.so", "TRAINMEDIC_PINNED"
_SOURCE = r"""
typedef __SIZE_TYPE__ size_t;
void *dlsym(void *, const char *);
char *getenv(const char *), *realpath(const char *, char *), *strrchr(const char *, int);
int snprintf(char *, size_t, const char *, ...), access(const char *, int), unlink(const char *);
int *__errno_location(void);
void Py_Initialize(void) __attribute__((weak));
enum { LONGEST = 4096, AT_CWD = -100, WRITES = 3 };

/* A file that the job writes is no longer pinned. */
static const char *pinned(const char *path, int is_written, char *copy) {
    const char *mirror = getenv("TRAINMEDIC_PINNED"), *found = path;
    if (Py_Initialize || !mirror || !path) return path;
    int error = *__errno_location();
    const char *slash = strrchr(path, '/');
    char real[LONGEST];
    snprintf(copy, LONGEST, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    if (realpath(copy, real) && snprintf(copy, LONGEST, "%s%s/%s", mirror, real, slash ? slash + 1 : path) < LONGEST) {
        snprintf(real, LONGEST, "%s/", copy);
        if (!access(copy, 0) && access(real, 0)) {
            if (is_written) unlink(copy); else found = copy;
        }
    }
    *__errno_location() = error;
    return found;
}

#define NEXT(name) dlsym((void *)-1, #name)
#define MODE __builtin_va_list rest; __builtin_va_start(rest, flags); int mode = __builtin_va_arg(rest, int); \
    __builtin_va_end(rest); char copy[LONGEST];
#define OPEN(name) int name(const char *path, int flags, ...) { MODE \
    return ((int (*)(const char *, int, ...))NEXT(name))(pinned(path, flags & WRITES, copy), flags, mode); }
#define OPENAT(name) int name(int folder, const char *path, int flags, ...) { MODE \
    if (folder == AT_CWD) path = pinned(path, flags & WRITES, copy); \
    return ((int (*)(int, const char *, int, ...))NEXT(name))(folder, path, flags, mode); }
#define FOPEN(name) void *name(const char *path, const char *mode) { char copy[LONGEST]; \
    int is_written = mode[0] != 'r' || strrchr(mode, '+'); \
    return ((void *(*)(const char *, const char *))NEXT(name))(pinned(path, is_written, copy), mode); }
/* `cp` gives up on a file that is another one when it has opened it. */
#define STAT(name) int name(const char *path, void *status) { char copy[LONGEST]; \
    return ((int (*)(const char *, void *))NEXT(name))(pinned(path, 0, copy), status); }
#define AT(name, Third, Fourth, Fifth) int name(int first, const char *path, Third a, Fourth b, Fifth c) { \
    char copy[LONGEST]; if (first == AT_CWD || #name[0] == '_') path = pinned(path, 0, copy); \
    return ((int (*)(int, const char *, Third, Fourth, Fifth))NEXT(name))(first, path, a, b, c); }
STAT(stat) STAT(stat64) AT(statx, int, unsigned, void *) AT(fstatat, void *, int, int) AT(fstatat64, void *, int, int)
AT(__xstat, void *, int, int) AT(__xstat64, void *, int, int)
OPEN(open) OPEN(open64) OPENAT(openat) OPENAT(openat64) FOPEN(fopen) FOPEN(fopen64)
"""


def variables(folder: str, served: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    """What to add to the job's environment. Raises OSError if the wrapper would be read as it is now."""
    library, mirror = os.path.join(folder, LIBRARY), os.path.join(folder, "pinned")
    if not preload.build(_SOURCE, library, env.get("PATH", "")):
        raise OSError(
            f"{next(iter(served))} has changed, and its pinned copy cannot be served without a C compiler that "
            "works here. `trainmedic restart` takes the file as it is now."
        )
    for path, copy in served.items():
        os.makedirs(os.path.dirname(mirror + path), exist_ok=True)
        if not os.path.lexists(mirror + path):
            os.chmod(shutil.copyfile(copy, mirror + path), 0o700)
    return {VARIABLE: mirror, **preload.with_library(env, library)}
