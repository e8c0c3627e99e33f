"""Run by the job's own Python, 3.8 and up: prints facts about its torch, or is one rank of an all-reduce."""

from __future__ import annotations

import datetime
import importlib.machinery
import importlib.util
import json
import sys
from typing import Any


def _apex() -> dict[str, bool] | None:
    found = importlib.util.find_spec("apex")
    if not found:
        return None
    folders = list(found.submodule_search_locations or ())
    parts = (importlib.machinery.PathFinder.find_spec(name, folders) for name in ("normalization", "amp", "optimizers"))
    return {"is_nvidias": any(parts), "has_extensions": bool(importlib.util.find_spec("amp_C"))}


def _backend(torch: Any) -> tuple[str, Any]:
    if importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")
        return "npu", torch.npu
    return "cuda", torch.cuda


def facts() -> dict[str, Any]:
    found: dict[str, Any] = {"python": sys.version.split()[0], "apex": _apex()}
    try:
        import torch

        kind, backend = _backend(torch)
        found.update(torch=str(torch.__version__), cuda=torch.version.cuda, kind=kind)
        found["devices"] = count = backend.device_count() if backend.is_available() else 0
        if count and kind == "cuda":
            found.update(capability=list(backend.get_device_capability(0)), built_for=backend.get_arch_list())
    except Exception as error:
        found["error"] = f"{type(error).__name__}: {error}"
    return found


def all_reduce(rank: int, size: int, store: str, on_devices: bool) -> dict[str, Any]:
    import torch

    kind, backend = _backend(torch)
    name = {"cuda": "nccl", "npu": "hccl"}[kind] if on_devices else "gloo"
    if on_devices:
        backend.set_device(rank)
    timeout = datetime.timedelta(seconds=90)
    torch.distributed.init_process_group(name, f"file://{store}", timeout, size, rank)
    numbers = torch.full((1 << 18,), rank + 1.0, device=kind if on_devices else "cpu")
    torch.distributed.all_reduce(numbers)
    is_right = bool((numbers == size * (size + 1) / 2).all())
    torch.distributed.destroy_process_group()
    return {"backend": name, "is_right": is_right}


if __name__ == "__main__":
    print("\n" + json.dumps(all_reduce(*json.loads(sys.argv[1])) if sys.argv[1:] else facts()))
