"""Small disks, in a mount namespace of our own, and stand-ins for a quota and for a disk without hard links."""

import contextlib
import ctypes
import functools
import os
import subprocess

from support.harness import program, require

NO_LINKS, QUOTA = "no-links", "quota"  # in the name of a folder that is to behave so
_CLONE_NEWNS = 0x20000
_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/statvfs.h>
#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int link(const char *old, const char *new) {
    return strstr(old, "/no-links/") ? (errno = EPERM, -1) : NEXT(link)(old, new);
}
int linkat(int from, const char *old, int to, const char *new, int flags) {
    return strstr(old, "/no-links/") ? (errno = EPERM, -1) : NEXT(linkat)(from, old, to, new, flags);
}
int statvfs64(const char *path, struct statvfs64 *status) {
    int result = NEXT(statvfs64)(path, status);
    if (strstr(path, "/quota/")) status->f_blocks = status->f_bfree = status->f_bavail = 1ULL << 30;
    return result;
}
"""


@functools.cache
def own_mounts():
    """For this thread, and whatever it starts from now on."""
    require(not ctypes.CDLL(None).unshare(_CLONE_NEWNS), "the right to mount")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@contextlib.contextmanager
def small_disk(folder, size):
    own_mounts()
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={int(size)}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def with_odd_disks(medic):
    """Before its agent starts."""
    library = medic.home.parent / "odd_disks.so"
    command = [program("gcc"), "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=_SOURCE, text=True, check=True)
    medic.env["LD_PRELOAD"] = os.fspath(library)
