"""A warm interpreter: it imports torch ahead of time, and then becomes a process of the next attempt.

None of the job's own code is loaded early, and no device is touched. On any doubt it execs the real
command, which is a cold start. It imports little at the top, so that the script's modules can still
shadow what they would have shadowed.
"""

from __future__ import annotations

import gc
import os
import sys
import time

from ..protocol import wire
from ..protocol.orders import WarmRecipe, WarmRelease, WarmStart
from . import boot, startup
from .process import options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

START = "from _trainmedic_probe.probe.standby import main; main()"
# torchrun sets these anew for each attempt, and nothing reads them while torch is being imported.
_PER_RANK = (
    "RANK",
    "LOCAL_",
    "GROUP_",
    "ROLE_",
    "WORLD_SIZE",
    "MASTER_",
    "TORCHELASTIC_",
    "TRAINMEDIC_PROGRAM",
    "NCCL_ASYNC_ERROR_HANDLING",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING",
)


def command(python: str, start: WarmStart) -> list[str]:
    """The script's name is there for `ps` and `pkill`."""
    return [python, *start.own.flags, "-X", startup.WARM, "-c", START, start.own.script, wire.encode(start).decode()]


def main() -> None:
    start, born_with = wire.decode(WarmStart, sys.argv[2].encode()), dict(os.environ)
    recipe = start.own
    sys.path[0] = recipe.path
    ranks = [_start_rank(start.rank, start.rank_env) for _ in range(start.ranks)] if start.rank else []
    for name in recipe.modules:
        __import__(name)
    installed = _installed()
    gc.freeze()  # or the first collection walks all of torch
    line = sys.stdin.buffer.readline()
    if not line:  # dropped
        os._exit(0)
    order = wire.decode(WarmRelease, line)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.close(null)
    for number, path in order.redirects:
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    words, env = order.command, order.env
    changed = {name for name in {*env, *born_with} if env.get(name) != born_with.get(name)} - {"LC_CTYPE"}
    is_stale = installed != _installed() or _is_shadowed(recipe.path) or sys.modules["torch"].cuda.is_initialized()
    if is_stale or any(not name.startswith(_PER_RANK) for name in changed) or words[: len(recipe.head)] != recipe.head:
        for rank in ranks:
            rank.kill()
            rank.wait()
        os.execvpe(words[0], words, env)
    for name in changed:
        os.environ.pop(name, None)
    os.environ.update({name: env[name] for name in changed if name in env})
    if ranks:
        _offer_to_torchrun(ranks)
    rendezvous = sys.modules.get("torch.distributed.elastic.rendezvous.dynamic_rendezvous")
    if start.is_only_node and hasattr(rendezvous, "_delay"):
        # Its random pauses, of up to 0.3 s each, keep nodes from colliding at the store.
        vars(rendezvous)["_delay"] = lambda seconds: time.sleep(0.005)
    _become(recipe, words[len(recipe.head) :])


def _start_rank(recipe: WarmRecipe, variables: dict[str, str]) -> Any:
    import subprocess

    words, env = command(sys.executable, WarmStart(recipe)), {**os.environ, **variables}
    return subprocess.Popen(words, env=env, stdin=subprocess.PIPE, start_new_session=True)


def _installed() -> list[int]:
    """Changes when pip touches the environment, or when one of torch's loaded files is edited."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    stamps = []
    for path in [*(entry for entry in sys.path if entry.endswith("-packages")), *filter(None, files)]:
        try:
            stamps.append(os.stat(path).st_mtime_ns)
        except OSError:
            stamps.append(0)
    return stamps


def _is_shadowed(folder: str) -> bool:
    """Whether a file of the job's would have been imported in place of something that is loaded."""
    for name in os.listdir(folder):
        if name.endswith(".py") or os.path.exists(os.path.join(folder, name, "__init__.py")):
            module = sys.modules.get(os.path.splitext(name)[0])
            if module and not (vars(module).get("__file__") or "").startswith(folder + os.sep) and name[0] != "_":
                return True
    return False


def _offer_to_torchrun(ranks: list[Any]) -> None:
    handler = sys.modules["torch.distributed.elastic.multiprocessing.api"].SubprocessHandler
    cold = handler._popen

    def popen(self: Any, args: Any, env: dict[str, str]) -> Any:
        while ranks:
            rank = ranks.pop()
            redirects = [(n, os.path.abspath(f.name)) for n, f in ((1, self._stdout), (2, self._stderr)) if f]
            try:
                with rank.stdin:
                    rank.stdin.write(wire.encode(WarmRelease(args, env, redirects)) + b"\n")
                return rank
            except BrokenPipeError:  # it died while it waited
                rank.wait()
        return cold(self, args, env)

    handler._popen = popen


def _become(recipe: WarmRecipe, arguments: list[str]) -> None:
    script = recipe.script
    options.warm_target = script, recipe.is_module
    sys.argv[:] = [script, *arguments]
    boot.start(startup.folder)
    if recipe.is_module:
        import runpy

        runpy._run_module_as_main(script)  # type: ignore[attr-defined]
        return
    path = os.path.abspath(script)
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    scope = vars(sys.modules["__main__"])
    del scope["main"]
    scope.update(__file__=path, __cached__=None)
    exec(code, scope)
