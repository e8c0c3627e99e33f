"""Warnings at submission, of what will make a job fail within its first minute."""

import contextlib
import re
import socket
from collections.abc import Iterator, Sequence

import psutil

from ....exporters.devices import selection
from ....exporters.protocol import arguments
from ....exporters.protocol.devices import Device
from ...model.job import JobSpec, Shell
from ...model.plan import TORCH_LAUNCHERS
from ...text.formats import printable
from ...text.language import Text
from ...text.masking import mask
from ...text.sentences import preflight as say

LOW_FILE_LIMIT = 4096
_LAUNCHERS = (*TORCH_LAUNCHERS, "deepspeed", "accelerate")
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK", "WORLD_SIZE", "NODE_RANK", "TORCHELASTIC_RUN_ID")


def warnings(spec: JobSpec, shell: Shell, found: Sequence[Device]) -> Iterator[Text]:
    words = [part for word in spec.command for part in word.split()]
    launcher = next((i for i, word in enumerate(words) if word.rpartition("/")[2] in _LAUNCHERS), None)
    script = next((i for i, word in enumerate(words) if word.endswith(".py")), len(words))
    own = words[launcher:script] if launcher is not None else []
    given = {name[4:].lower(): value for name, value in shell.env.items() if name.startswith("PET_")}
    given |= {arguments.key(argument.name): argument.value for argument in arguments.parse(own)}
    yield from _too_many_processes(given, spec.gpus or selection.visible_count(found, shell.env))
    yield from _port_in_use(given, own, shell)
    yield from _stale_variables(shell, launcher is not None)
    soft = shell.limits.get("RLIMIT_NOFILE", [-1])[0]
    if 0 <= soft < LOW_FILE_LIMIT and (launcher is not None or script < len(words)):
        yield say.LOW_FILE_LIMIT(limit=soft)


def _too_many_processes(given: dict[str, str], count: int | None) -> Iterator[Text]:
    name = next((name for name in ("nproc_per_node", "num_gpus", "num_processes") if name in given), "")
    if (
        count
        and name
        and given[name].isdecimal()
        and given.get("num_machines", "1") == "1"
        and int(given[name]) > count
    ):
        yield say.TOO_MANY_PROCESSES(processes=given[name], count=count, name=name)


def _port_in_use(given: dict[str, str], launcher: Sequence[str], shell: Shell) -> Iterator[Text]:
    if "--standalone" in launcher or given.get("node_rank", given.get("machine_rank", "0")) != "0":
        return
    if given.get("rdzv_backend") == "c10d":  # whoever listens there may be the store that it is to join
        return
    usual = "29500" if launcher else shell.env.get("MASTER_PORT", "")
    port = given.get("master_port") or given.get("main_process_port") or usual
    if port.isdecimal() and (holder := holder_of(int(port))):
        yield say.PORT_IN_USE(port=port, holder=holder)


def holder_of(port: int) -> str | None:
    for connection in psutil.net_connections("tcp"):
        if connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port:
            with contextlib.suppress(psutil.Error):
                if connection.pid:
                    command = mask(" ".join(psutil.Process(connection.pid).cmdline()))
                    return printable(f"pid {connection.pid} ({command[:100]})")
            return "another user's process"
    return None


def _stale_variables(shell: Shell, has_launcher: bool) -> Iterator[Text]:
    env = shell.env
    stale = [name for name in _RENDEZVOUS if name in env and name not in shell.given]
    is_node_of_many = "NODE_RANK" in stale or "SLURM_JOB_ID" in env or "KUBERNETES_SERVICE_HOST" in env
    if not has_launcher and set(stale) <= {"MASTER_ADDR", "MASTER_PORT"} and _is_here(env.get("MASTER_ADDR")):
        return  # mp.spawn needs these two
    if stale and not is_node_of_many:
        listed = printable(" ".join(f"{name}={env[name][:60]}" for name in stale))
        yield say.STALE_VARIABLES(listed=listed, names=" ".join(stale))


def _is_here(address: str | None) -> bool:
    return not address or bool(re.fullmatch(r"localhost|127\..*|::1", address)) or address == socket.gethostname()
