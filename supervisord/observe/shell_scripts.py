"""Whether a command starts a training script more than once, read from its words and the scripts that they name."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

_FANS_OUT = re.compile(r"(?:^|[\s|;&/])(?:xargs|parallel|snakemake|guild|wandb +agent)\s")
_KEYWORD = re.compile(r"(?:^|[\s;&|(])(for|while|until|done)(?=[\s;&|()]|$)")
_STARTS = re.compile(r"python|torchrun|accelerate|deepspeed|srun|mpirun|\.sh\b|\beval\b|(?:^|;|\bdo\b)\s*\"?\$", re.M)
_FUNCTION = re.compile(r"^\s*(?:function +([\w-]+)|([\w-]+) *\(\))", re.M)
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*)=([^\n;]*)|\bfor +(\w+) +in\b|[\"']([A-Z][A-Z0-9_]*)[\"']")
_CHANGES_EACH_TIME = re.compile(r"\bdate\b|uuid|mktemp|RANDOM|\$\$|\bshuf\b|hostname|SLURM_")
_OF_ONE_RANK = re.compile(
    r"PORT|ADDR|RANK|PATH|HOST|NODE|TMP|VISIBLE|THREADS|JOB_?ID|RUN_?ID|WORLD|^(?:SLURM|TORCH|OMPI)"
)
_LAUNCHER = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed")
_CONTAINER = re.compile(r"\b(?:singularity|apptainer|enroot|chroot)\s|--container-image")
_RATE = r"(?:lr|learning[-_]rate|rate)"


def _word(name: str) -> str:
    return rf"(?<![\w.-]){re.escape(name)}(?![\w.-])"


class Command:
    def __init__(self, words: Sequence[str] = (), scripts: Mapping[str, str] | None = None) -> None:
        """`scripts` are the texts of the shell and Python files that the words name."""
        scripts = scripts or {}
        shell = "\n".join([" ".join(words), *(text for name, text in scripts.items() if not name.endswith(".py"))])
        self._shell = re.sub(r"(?m)^\s*(?:#|echo\b[^\n;&|]*$).*|\\\n", " ", shell)
        self.starts_apptainer = bool(re.search(r"\b(?:apptainer|singularity)\s", self._shell))
        read = {os.path.basename(name) for name in scripts}
        started = re.findall(r"(?m)^(?!\s*(?:source|\.) ).*?([\w.-]+\.sh)\b", self._shell)
        self._has_unread = any(not any(name.endswith(each) for name in read) for each in started)
        self._drivers = {
            os.path.basename(name): text
            for name, text in scripts.items()
            if name.endswith(".py") and re.search(r"subprocess|os\.system", text)
        }
        self.has_pipe = bool(re.search(r"(?<!\|)\|(?!\|)", self._shell))
        starter = os.path.basename(words[0]) if words else ""
        # Nothing follows the training: no shell and no driver stands around it.
        self.is_one_program = bool(_LAUNCHER.fullmatch(starter)) and not (self._drivers or started)
        # In a container, the loader might not find the library that guards against that, and would complain.
        self.may_replace_pythonpath = not _CONTAINER.search(self._shell) and (
            not self.is_one_program or any("PYTHONPATH" in text for text in scripts.values())
        )

    @property
    def shell_text(self) -> str:
        """Without comments."""
        return self._shell

    def names(self, path: str) -> bool:
        return (name := os.path.basename(path)) in self._shell and bool(re.search(_word(name), self._shell))

    def may_write(self, path: str) -> bool:
        """By a redirection, or as the last word of a command that edits, copies or removes."""
        if (name := os.path.basename(path)) not in self._shell:
            return False
        file = rf"[\"']?[^\s;&|]*{_word(name)}[\"']?"
        last = rf"\b(?:cp|mv|ln|rsync|rm|tee|touch|(?:sed|perl|yq)\b[^\n]* -\w*i)\b[^\n&]*\s{file}\s*(?:$|[;&|>)])"
        return bool(re.search(rf"(?m)(?:>|\s-[oO]|\s--out\w*)[\s=]*{file}|{last}", self._shell))

    def repeats(self, script: str) -> bool:
        name = os.path.basename(script)
        if any(driver != name and name in text for driver, text in self._drivers.items()):
            return True
        mention = re.compile(_word(name))
        functions = [one or other for one, other in _FUNCTION.findall(self._shell)]
        calls = [len(re.findall(rf"(?m)(?:^|[;&])\s*{re.escape(each)}\b(?! *\()", self._shell)) for each in functions]
        is_looped = any(
            mention.search(body) or _STARTS.search(body) or any(each in body for each in functions)
            for body in self._loops()
        )
        # Of the branches of an `if` or a `case`, only one runs.
        straight = re.sub(r"(?s)\b(?:else|elif)\b.*?\bfi\b|;;.*?\besac\b", "", self._shell)
        is_wrapped = bool(mention.search(self._shell))
        return (
            is_looped
            or (self._has_unread and not is_wrapped)
            or len(mention.findall(straight)) > 1
            or (is_wrapped and max(calls, default=0) > 1 and self._is_in_function(mention))
            or bool(_FANS_OUT.search(self._shell))
        )

    def _is_in_function(self, mention: re.Pattern[str]) -> bool:
        return any(
            mention.search(body) for body in re.findall(r"(?s)(?:\(\)|function +[\w-]+)\s*\{(.*?)[\s;]\}", self._shell)
        )

    def _loops(self) -> Iterator[str]:
        """What follows each loop's `do`. `until COMMAND; do sleep 1; done` is a retry."""
        starts = []
        for found in _KEYWORD.finditer(self._shell):
            if found[1] != "done":
                starts.append(found.end())
            elif starts:
                loop = self._shell[starts.pop() : found.start()]
                if not re.match(r" +(?:true\b|:|getopts\b)", loop):
                    yield from re.findall(r"(?s)\bdo\b.*", loop)

    @property
    def sweeps_rate(self) -> bool:
        names = re.findall(r"\bfor +(\w+) +in\b", self._shell)
        given = {*re.findall(rf"(?i)\b{_RATE}[= ]\"?\$\{{?(\w+)", self._shell)}
        values = {*re.findall(rf"(?i)\b{_RATE}[= ]([\d.e-]+)\b", self._shell)}
        return any(name in given or re.fullmatch(f"(?i){_RATE}", name) for name in names) or len(values) > 1

    @property
    def variables(self) -> list[str]:
        """Those by which it may tell one start of a script from another, as in `FOLD=$k python train.py`."""
        found = _ASSIGNED.findall("\n".join([self._shell, *self._drivers.values()]))
        changing = {name for name, value, *_ in found if _CHANGES_EACH_TIME.search(value.split(" python")[0])}
        names = {*re.findall(r"\b([A-Za-z_]\w*)=", self._shell), *(looped or quoted for *_, looped, quoted in found)}
        return sorted(name for name in names - changing if name and not _OF_ONE_RANK.search(name.upper()))
