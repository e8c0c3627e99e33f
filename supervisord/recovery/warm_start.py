"""Whether a job can be started warm, and what its warm interpreters are to do."""

import os
from collections.abc import Sequence

from ...exporters.protocol.orders import WarmRecipe, WarmStart
from ...exporters.protocol.records import Hello
from ..model.plan import TORCH_LAUNCHERS
from ..text.language import Text
from ..text.sentences import waiting as say


def recipe(command: Sequence[str], cwd: str, program: str, hellos: Sequence[Hello]) -> WarmStart | Text:
    """For `probe.standby`, or why not. `program` is where the command's first word was found."""
    hello = hellos[0]
    if any(other.sets_variables for other in hellos):
        return say.SETS_VARIABLES_EARLY
    python, script = hello.python, hello.script or ""
    # Another environment's torchrun would start other ranks than the ones that we warm.
    if os.path.dirname(os.path.abspath(program)) == os.path.dirname(python):
        is_python = os.path.basename(program).startswith("python")
        flags = ["-u"] if is_python and "-u" in command[1:2] else []
        words = list(command[1 + len(flags) :])
        if is_python and (direct := _runs(script, [command[0], *flags], words, cwd, hello)):
            return WarmStart(direct)
        by_module = is_python and words[:1] == ["-m"] and words[1:2] == [TORCH_LAUNCHERS[1]]
        rank = _runs(script, [python, "-u"], ["-m", script] if hello.is_module else [script], cwd, hello)
        if rank and (by_module or os.path.basename(program) == TORCH_LAUNCHERS[0]):
            own = WarmRecipe(
                head=list(command[: 3 + len(flags) if by_module else 1]),
                flags=flags,
                script=TORCH_LAUNCHERS[1] if by_module else program,
                is_module=by_module,
                path=cwd if by_module else os.path.dirname(program),
                modules=[TORCH_LAUNCHERS[1]],
            )
            return WarmStart(own, rank, len(hellos), hello.threads, is_only_node=hello.world_size == len(hellos))
    return say.COMMAND_NOT_PLAIN


def _runs(script: str, python: list[str], words: list[str], cwd: str, hello: Hello) -> WarmRecipe | None:
    target = ["-m", script] if hello.is_module else [script]
    if words[: len(target)] != target:
        return None
    modules = ["torch", *(["torch._dynamo"] if hello.has_dynamo else [])]
    return WarmRecipe([*python, *target], python[1:], script, hello.is_module, hello.path or cwd, modules)
