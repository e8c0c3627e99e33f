"""What is said to sbatch: its options, and the scripts that start a runner on each node."""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...model.errors import UserError
from ...model.job import JobSpec

_SHELLS = ("sh", "bash", "zsh")
_REFUSED = {
    r"--array|-a": "A job array is many jobs. Submit each of them by itself.",
    r"--wrap|--wait|-W|--test-only": "trainmedic calls sbatch itself, so leave {} out.",
    r"--clusters?|-M": "Jobs on another cluster cannot be followed. Submit from that cluster.",
}


def header(path: str) -> list[str]:
    """A script's first line and its #SBATCH lines, which count only before its first command."""
    try:
        with open(path, "rb") as file:
            lines = os.fsdecode(file.read(1 << 20)).split("\n")
    except OSError:
        return []
    opening = list(itertools.takewhile(lambda line: not line.strip() or line.lstrip().startswith("#"), lines))
    return opening[:1] + [line for line in opening[1:] if line.startswith("#SBATCH")]


class BatchScript(NamedTuple):
    path: str
    command: list[str]  # that runs it on a node
    options: list[str]  # that sbatch was given


def of_script(command: Sequence[str], cwd: str) -> BatchScript | None:
    """Where the command is `sbatch [OPTIONS] SCRIPT`, or a script with #SBATCH lines."""
    program = os.path.basename(command[0])
    last = {"sbatch": len(command), **dict.fromkeys(_SHELLS, 2)}.get(program, 1)
    for at, word in enumerate(command[:last]):
        lines = [] if program == "sbatch" and not at else header(path := os.path.join(cwd, word))
        if lines[1:] or (program == "sbatch" and lines and lines[0].lstrip("\ufeff").startswith("#!")):
            if "\r" in "".join(lines) or not lines[0].startswith("#!"):
                raise UserError(f"{word} must begin with #!/bin/bash, and have Unix line ends. Try: dos2unix {word}")
            shell = re.sub(r"^#!\s*(\S*/env\s+(-S\s+)?)?", "", lines[0]).split()
            extra = [shlex.join(command[1:at])] if program == "sbatch" and at > 1 else []
            return BatchScript(path, [*shell, os.path.normpath(path), *command[at + 1 :]], extra)
    if program == "sbatch":
        raise UserError("No batch script follows `sbatch`. Name one that exists and begins with #!.")
    return None


def _users_options(spec: JobSpec) -> tuple[list[str], list[str]]:
    """From the script's lines, and from the command line."""
    lines = header(spec.script)[1:] if spec.script else []
    in_script = [word.strip("'\"") for line in lines for word in line[7:].partition(" #")[0].split()]
    return in_script, [word for text in spec.sbatch for word in shlex.split(text)]


def check(spec: JobSpec) -> None:
    for word in itertools.chain(*_users_options(spec)):
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        for pattern, why in _REFUSED.items():
            if re.fullmatch(pattern, name):
                raise UserError(why.format(name))
        if name in ("--nodes", "-N") and not spec.script:
            raise UserError("Give the number of nodes with trainmedic's own --nodes, which sets up the rendezvous.")


def options(spec: JobSpec, attempt: Path, excluded: Sequence[str]) -> list[str]:
    in_script, extra = _users_options(spec)
    words = [f"--chdir={spec.cwd}"] * (not any(word.startswith(("--chdir", "-D")) for word in in_script))
    if not spec.script:
        log = str(attempt / "slurm.log").replace("%", "%%")
        words += [f"--job-name={spec.name}", f"--nodes={spec.runners}", "--ntasks-per-node=1", f"--output={log}"]
    else:
        words += [f"--nodes={spec.nodes}"] * bool(spec.nodes)
        words += [f"--job-name={spec.name}"] * (not any(word.startswith(("--job-name", "-J")) for word in in_script))
    gres = spec.gres or (spec.gpus and f"gpu:{spec.gpus}")
    named = {"partition": spec.partition, "time": spec.time, "account": spec.account, "gres": gres}
    words += [f"--{name}={value}" for name, value in named.items() if value] + extra
    if excluded:  # the last --exclude wins, so the user's own go into it
        theirs = re.findall(r"(?:^| )(?:--exclude[= ]|-x ?)(\S+)", " ".join([*in_script, *extra]))
        words.append(f"--exclude={','.join([*theirs[-1:], *excluded])}")
    return [*words, "--no-requeue", "--parsable"]


def scripts(spec: JobSpec, attempt: Path) -> dict[str, str]:
    """By file name. Whichever Slurm job makes `claim` runs the attempt, so a second submission would do nothing."""
    folder, python = shlex.quote(str(attempt)), shlex.quote(os.path.realpath(sys.executable))
    code = "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module('runner', run_name='__main__')"
    choose = f'python={python}; "$python" -V > /dev/null 2>&1 || python=python3'
    runner = f'"$python" -E -s -S -c {shlex.quote(code)} {folder}/runtime {folder}'
    opening = ["#!/bin/sh", *(header(spec.script)[1:] if spec.script else ()), f"mkdir {folder}/claim || exit 1"]
    if spec.script:
        return {"job.sbatch": "\n".join([*opening, choose, f'exec {runner} "$SLURMD_NODENAME"', ""])}
    count = spec.runners
    batch = [
        *opening,
        "trap : TERM INT USR1 USR2",
        """master=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\\([^ ]*\\).*/\\1/p')""",
        f"srun --nodes={count} --ntasks={count} --ntasks-per-node=1 --whole --cpu-bind=none --kill-on-bad-exit=0 "
        "--wait=0 "
        '${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} '
        f'--export=ALL /bin/sh {folder}/node.sh "${{master:-$SLURMD_NODENAME}}"',
    ]
    # A later runner adopts the job of one that was killed, or else only repeats its status.
    node = ["trap : TERM INT USR1 USR2", choose, f'run() {{ {runner} "$1"; }}', 'run "$1" || run "$1" || run "$1"']
    return {"job.sbatch": "\n".join([*batch, ""]), "node.sh": "\n".join([*node, ""])}
