"""The little that runs at every interpreter start: wait for the imports that the probe cares about."""

import os
import sys

from . import startup

TYPE_CHECKING = False  # importing typing would double this module's cost
if TYPE_CHECKING:
    from typing import Any

# Each module that matters, and the probe's function to call with it once it has been imported.
_WATCHED = {
    "argparse": "process.options.watch",
    "omegaconf": "script.parsers.omegaconf",
    "tyro": "script.parsers.tyro",
    "draccus.argparsing": "script.parsers.draccus",
    "torch": "hooks.pytorch.torch",
    "torch._dynamo.eval_frame": "patching.hide_from_dynamo",
    "torch.distributed.launcher.api": "hooks.rendezvous.launcher",
    "torch.distributed.fsdp.fully_sharded_data_parallel": "hooks.pytorch.fsdp",
    "torch.distributed.fsdp.sharded_grad_scaler": "hooks.pytorch.sharded_scaler",
    "torch.distributed.checkpoint.filesystem": "hooks.frameworks.distributed_checkpoint",
    "torch_npu.npu.amp.grad_scaler": "hooks.pytorch.npu_scaler",
    "safetensors.torch": "hooks.frameworks.safetensors",
    "deepspeed.runtime.engine": "hooks.frameworks.deepspeed",
    "transformers.training_args": "hooks.frameworks.training_arguments",
    "transformers.trainer_utils": "savers.trainer.install_utils",
    "transformers.trainer": "hooks.frameworks.transformers",
    "lightning.pytorch.trainer.trainer": "hooks.frameworks.lightning",
    "pytorch_lightning.trainer.trainer": "hooks.frameworks.lightning",
    "accelerate.accelerator": "hooks.frameworks.accelerate",
    "mmengine.runner.runner": "hooks.frameworks.mmengine",
    "ultralytics.engine.trainer": "hooks.frameworks.ultralytics_trainer",
    "ultralytics.engine.model": "hooks.frameworks.ultralytics",
}


def start(site_folder: str) -> None:
    startup.folder, startup.cwd, startup.arguments = site_folder, os.getcwd(), sys.argv[1:]
    if sys._xoptions.pop(startup.WARM, None):
        return  # a warm interpreter, which calls again when its attempt has been decided on
    startup.environment.update(os.environ)
    sys.meta_path.insert(0, _Watcher())
    for name in _WATCHED:
        if name in sys.modules:
            _attach(sys.modules[name])
    if "TRAINMEDIC_TRIAL" in os.environ:  # as `layout` has it, which would double this module's cost
        from .checkpoints import trial_guard

        trial_guard.install()
    if os.path.exists(os.path.join(site_folder, startup.ARGUMENT_EDITS)):
        from .process import edits

        edits.apply(os.path.join(site_folder, startup.ARGUMENT_EDITS))


def _attach(module: "Any") -> None:
    ours, function = _WATCHED[module.__name__].rsplit(".", 1)
    try:
        getattr(__import__(f"{__package__}.{ours}", fromlist=[function]), function)(module)
    except Exception as error:
        patching = sys.modules.get(f"{__package__}.patching")
        if patching:
            patching.Part(module.__name__).fail(error)


def _note_variables(importing: str) -> None:
    changed = {
        name for name in {*os.environ, *startup.environment} if os.environ.get(name) != startup.environment.get(name)
    }
    if importing == "torch._dynamo.eval_frame":  # by now torch has set some of its own
        changed = {name for name in changed if name.startswith("TORCH") and name != "TORCHINDUCTOR_CACHE_DIR"}
    if changed and importing in ("torch", "torch._dynamo.eval_frame"):
        startup.sets_variables = True


class _Watcher:
    """Leaves finding and loading to the other finders, and acts when the module has run."""

    def __init__(self) -> None:
        self._looking: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _WATCHED or name in self._looking:
            return None
        _note_variables(name)
        self._looking.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._looking.discard(name)
        loader = spec and spec.loader
        if isinstance(loader, type) or not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return spec
        run = loader.exec_module

        def exec_module(module: "Any") -> None:
            vars(loader).pop("exec_module", None)
            run(module)
            if module.__name__ == name:
                _attach(module)

        loader.exec_module = exec_module
        return spec
