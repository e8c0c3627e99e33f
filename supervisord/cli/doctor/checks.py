"""From facts to verdicts, each failed one with its fix. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ....exporters.protocol.devices import Device
from ...text.formats import size

OK, WARNING, FAILED, SKIPPED = "ok", "warning", "failed", "skipped"
# The newest gcc that each CUDA's nvcc accepts, from NVIDIA's installation guides.
_NEWEST_GCC = {(10, 1): 8, (11, 0): 9, (11, 1): 10, (11, 5): 11, (12, 0): 12, (12, 4): 13, (12, 8): 14, (13, 0): 15}


class Check(NamedTuple):
    name: str
    status: str
    detail: str
    fix: str | None = None


def _version(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text or "")[:2]))


def of_torch(facts: Mapping[str, Any], python: str) -> Check:
    if "error" in facts:
        fix = f"Activate the job's environment or name its interpreter with --python, or: {python} -m pip install torch"
        return Check("torch", FAILED, f"{python} cannot import it: {facts['error']}", fix)
    return Check("torch", OK, f"{facts['torch']} on Python {facts['python']} ({python})")


def of_cuda(facts: Mapping[str, Any], driver: str | None, devices: Sequence[Device]) -> Check:
    """`driver` is the newest CUDA that the driver supports."""
    built, name = facts.get("cuda"), "driver and CUDA"
    if "torch" not in facts or not (devices or facts["devices"]):
        return Check(name, SKIPPED, "no GPU driver" if "torch" in facts else "no torch")
    if devices and devices[0].kind == "npu":
        if facts["kind"] == "npu" and facts["devices"]:
            return Check(name, OK, f"torch_npu sees {facts['devices']} NPUs")
        return Check(
            name, FAILED, "torch sees no NPU", "Install the torch_npu of torch's version, and source CANN's set_env.sh."
        )
    install = f"Install a torch built for CUDA {driver} or older: https://pytorch.org/get-started/locally/"
    if not built and not facts["devices"]:
        return Check(name, FAILED, f"the machine has GPUs, but torch {facts['torch']} is a CPU build", install)
    if driver and _version(built)[:1] > _version(driver)[:1] and not facts["devices"]:
        return Check(
            name,
            FAILED,
            f"torch needs CUDA {built}, and the driver supports {driver}",
            f"{install}, or upgrade the driver.",
        )
    if not facts["devices"]:
        return Check(name, FAILED, "torch sees no GPU", "Check CUDA_VISIBLE_DEVICES, and a container's --gpus option.")
    major, minor = facts.get("capability", (0, 0))
    kernels = [
        (word[0] == "c", *divmod(int(re.sub(r"\D", "", word)), 10)) for word in facts.get("built_for", ()) if built
    ]
    if kernels and not any((m, n) <= (major, minor) and (is_ptx or m == major) for is_ptx, m, n in kernels):
        fix = "Install a torch build whose torch.cuda.get_arch_list() covers this GPU."
        return Check(name, FAILED, f"torch has no kernels for sm_{major}{minor}", fix)
    return Check(
        name, OK, f"torch is built for CUDA {built}, the driver supports {driver}, and {facts['devices']} GPUs are seen"
    )


def of_compilers(facts: Mapping[str, Any], gcc: str | None, nvcc: str | None) -> Iterator[Check]:
    built = facts.get("cuda")
    newest = max((most for cuda, most in _NEWEST_GCC.items() if cuda <= _version(nvcc)), default=None)
    if not gcc:
        yield Check(
            "gcc", WARNING, "not found", "torch.compile, Triton and extensions need it: apt install build-essential"
        )
    elif _version(gcc) < (9,):
        yield Check(
            "gcc", WARNING, f"{gcc} is too old for torch 2's extensions", "Install gcc 9 or newer, and set CC and CXX."
        )
    elif newest and _version(gcc)[0] > newest and _version(nvcc) < (14,):
        yield Check(
            "gcc", WARNING, f"nvcc {nvcc} refuses gcc {gcc}", f"To build extensions: CC=gcc-{newest} CXX=g++-{newest}"
        )
    else:
        yield Check("gcc", OK, gcc)
    if nvcc and built and _version(nvcc)[0] != _version(built)[0]:
        fix = f"To build apex, DeepSpeed's ops or flash-attn, point CUDA_HOME and PATH at CUDA {built}."
        yield Check("nvcc", WARNING, f"{nvcc}, but torch is built for CUDA {built}", fix)
    elif nvcc and built:
        yield Check("nvcc", OK, nvcc)


def of_apex(apex: Mapping[str, bool] | None) -> Check:
    build = (
        "build it from https://github.com/NVIDIA/apex with APEX_CPP_EXT=1 APEX_CUDA_EXT=1 pip install "
        "--no-build-isolation ."
    )
    if not apex:
        return Check("apex", SKIPPED, "not installed")
    if not apex["is_nvidias"]:
        return Check(
            "apex", FAILED, "this is PyPI's unrelated package, not NVIDIA's", f"pip uninstall apex, and {build}"
        )
    if not apex["has_extensions"]:
        return Check("apex", WARNING, "built without its C++ and CUDA extensions", f"For its fused kernels, {build}")
    return Check("apex", OK, "NVIDIA's, with its extensions")


def of_shared_memory(total: float | None, used: float) -> Check:
    if total is None or total - used < 1 << 30:
        fix = (
            "DataLoader workers and NCCL need it. Docker: --shm-size=16g or --ipc=host. Else remove old files "
            "in /dev/shm."
        )
        status = FAILED if total is None or total - used < 128 << 20 else WARNING
        return Check(
            "shared memory", status, "no /dev/shm" if total is None else f"only {size(total - used)} free", fix
        )
    return Check("shared memory", OK, f"{size(total - used)} free")


def of_limits(files: int, locked: int, has_infiniband: bool, low_files: int) -> Iterator[Check]:
    if 0 <= files < low_files:
        yield Check(
            "open files", WARNING, f"the limit is {files}", "DataLoader workers can use that up: ulimit -n 65536"
        )
    else:
        yield Check("open files", OK, f"the limit is {files}")
    if has_infiniband and locked >= 0:
        fix = "InfiniBand needs `ulimit -l unlimited`: set memlock in /etc/security/limits.conf."
        yield Check("locked memory", WARNING, f"the limit is {size(locked)}", fix)


def of_devices(devices: Sequence[Device], error: str | None) -> Check:
    if error:
        return Check("devices", FAILED, error, "Run nvidia-smi or npu-smi. After a driver upgrade, reboot.")
    if not devices:
        return Check("devices", SKIPPED, "no GPU or NPU")
    if bad := [str(d.index) for d in devices if not d.values.get("up") or d.ecc_errors.get("uncorrected")]:
        fix = f"Keep jobs off it with `trainmedic cordon {bad[0]}`, and have it reset or replaced."
        return Check("devices", FAILED, f"device {', '.join(bad)} is lost or has uncorrected ECC errors", fix)
    return Check("devices", OK, f"{len(devices)} of {devices[0].model}, {sum(d.is_idle for d in devices)} idle")
