"""An attempt's own copy of our code and its settings, so that an upgrade cannot disturb it."""

import functools
import importlib.util
import io
import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

from trainmedic.exporters import probe, protocol
from trainmedic.exporters.probe import boot
from trainmedic.supervisord import runner
from trainmedic.supervisord.home import write_private
from trainmedic.supervisord.runner import control, layout

READY = "launch.ready"  # it becomes the launch once the attempt has been committed
# What runs on other machines beside the runner. Like the runner, it needs Python 3.8 and nothing else.
_BUNDLED = (
    *(f"exporters.{name}" for name in ("ascend", "devices", "nvml", "sensor", "protocol.runs")),
    *(f"supervisord.{name}" for name in ("executors.outpost", "recovery.ledger")),
    *(f"supervisord.checkpoints.{name}" for name in ("backups", "custody", "inspect", "links", "rollback")),
    *(f"supervisord.runner.{name}" for name in ("control", "layout", "node", "processes")),
)


@functools.cache
def bundle() -> bytes:
    """A zip file to import from."""
    names = ["pynvml", *(f"trainmedic.{name}" for name in _BUNDLED)]
    paths = [Path(*name.split(".")).with_suffix(".py") for name in names]
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for package in {parent for path in paths for parent in path.parents[:-1]}:
            archive.writestr(f"{package}/__init__.py", "")
        for name, path in zip(names, paths, strict=True):
            found = importlib.util.find_spec(name)
            assert found
            archive.writestr(str(path), Path(str(found.origin)).read_bytes())
    return data.getvalue()


def site_folder(folder: Path) -> Path:
    """What goes on the job's PYTHONPATH. It offers no name but `sitecustomize` and the probe's."""
    return folder / "runtime" / "site"


def copy(folder: Path) -> None:
    site = site_folder(folder)
    shutil.rmtree(folder / "runtime", ignore_errors=True)
    shutil.copytree(Path(runner.__file__).parent, folder / "runtime" / "runner")
    package = site / "_trainmedic_probe"
    shutil.copytree(Path(probe.__file__).parent, package / "probe")
    shutil.copytree(Path(protocol.__file__).parent, package / "protocol")
    (package / "__init__.py").touch()
    (package / "probe" / "sitecustomize.py").rename(site / "sitecustomize.py")


def prepare(folder: Path, launch: dict[str, Any], settings: dict[str, Any], edits: dict[str, Any]) -> None:
    site = site_folder(folder)
    if not ((folder / layout.STANDBY).exists() and control.has_runner(str(folder))):
        copy(folder)
    if "node_env" in launch:
        (folder / layout.BUNDLE).write_bytes(bundle())
    (folder / layout.ORDERS).write_text("")
    write_private(site / boot.SETTINGS, json.dumps(settings).encode())
    if edits:
        write_private(site / boot.ARGUMENT_EDITS, json.dumps(edits).encode())
    write_private(folder / READY, json.dumps(launch).encode())


def release(folder: Path) -> None:
    if (folder / READY).exists():
        (folder / READY).rename(folder / layout.LAUNCH)


def remove(folder: Path) -> None:
    """Once the attempt has ended. It would take more disk than most attempts' output."""
    shutil.rmtree(folder / "runtime", ignore_errors=True)
