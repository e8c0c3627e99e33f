"""Installing trainmedic into an environment of its own, which borrows every other package from the tests'."""

import os
import subprocess
import sys
import sysconfig

PIP = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]


class Install:
    def __init__(self, folder, *source, without=()):
        """`source` is what follows `pip install`."""
        self.python, self.program = folder / "bin/python", folder / "bin/trainmedic"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        (self.site,) = folder.glob("lib/*/site-packages")
        self.borrow(without)
        self.install(*source)

    def borrow(self, without=()):
        for package in os.scandir(sysconfig.get_path("purelib")):
            is_ours = "trainmedic" in package.name or package.name.endswith(".pth") or package.name == "__pycache__"
            if not (is_ours or package.name in without or (self.site / package.name).exists()):
                (self.site / package.name).symlink_to(package.path)

    def install(self, *source):
        options = ["--no-deps", "--no-build-isolation", "--force-reinstall"]
        subprocess.run([*PIP, "--python", self.python, "install", *options, *source], cwd="/", check=True)


def copy_checkout(root, target):
    """The files that git would hand out, as they are now."""
    listed = subprocess.run(
        ["git", "ls-files", "-coz", "--exclude-standard"], cwd=root, capture_output=True, check=True
    )
    for name in filter(None, os.fsdecode(listed.stdout).split("\0")):
        if os.path.lexists(root / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            # A forge's zip holds a link as a file with its target's name in it.
            data = os.fsencode(os.readlink(root / name)) if (root / name).is_symlink() else (root / name).read_bytes()
            (target / name).write_bytes(data)
    return target
