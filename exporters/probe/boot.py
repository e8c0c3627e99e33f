"""The little that runs at every interpreter start: wait for the imports that the probe cares about."""

import gc
import os
import sys
import time

from . import startup
from .pinning import reads, seeds

TYPE_CHECKING = False  # importing typing would double this module's cost
if TYPE_CHECKING:
    from typing import Any

# Each module that matters, and the probe's function to call with it once it has been imported.
_WATCHED = {
    "argparse": "process.options.watch",
    "random": "pinning.seeds.of_python",
    "numpy.random": "pinning.seeds.of_numpy",
    "multiprocessing.popen_spawn_posix": "pinning.seeds.of_spawning",
    **dict.fromkeys(("lightning", "pytorch_lightning", "torchmetrics"), ""),  # which draw as they are imported
    "omegaconf": "script.parsers.omegaconf",
    "tyro": "script.parsers.tyro",
    "draccus.argparsing": "script.parsers.draccus",
    "torch._dynamo": "",
    "torch": "hooks.pytorch.torch",
    "torch._dynamo.eval_frame": "patching.hide_from_dynamo",
    "torch.distributed.launcher.api": "hooks.rendezvous.launcher",
    "torch.distributed.fsdp.fully_sharded_data_parallel": "hooks.parallel.fsdp",
    "torch.distributed.fsdp._runtime_utils": "hooks.parallel.fsdp_runtime",
    "torch.distributed.fsdp._fully_shard._fsdp_param_group": "hooks.parallel.fsdp2_groups",
    "torch.distributed.pipelining.stage": "hooks.parallel.pipeline_stage",
    "torch.distributed.pipelining.schedules": "hooks.parallel.pipeline_schedules",
    "torch.distributed.fsdp.sharded_grad_scaler": "hooks.pytorch.sharded_scaler",
    "torch.distributed.checkpoint.filesystem": "checkpoints.distributed.install_writer",
    "torch.distributed.checkpoint.state_dict_saver": "checkpoints.distributed.install_async_save",
    "torch.distributed.checkpoint._async_process_executor": "checkpoints.distributed.install_helper",
    "torchtitan.trainer": "hooks.parallel.torchtitan",
    "torchtitan.training_engine": "hooks.parallel.torchtitan",
    "megatron.core.pipeline_parallel.schedules": "hooks.parallel.megatron_schedules",
    "megatron.core.optimizer.optimizer": "hooks.parallel.megatron_optimizers",
    "torch_npu": "hooks.pytorch.npu",
    "torch_npu.npu.amp.grad_scaler": "hooks.pytorch.npu_scaler",
    "safetensors.torch": "hooks.frameworks.safetensors",
    "deepspeed.runtime.engine": "hooks.frameworks.deepspeed",
    "deepspeed.runtime.zero.stage_1_and_2": "hooks.parallel.zero",
    "deepspeed.runtime.zero.stage3": "hooks.parallel.zero",
    "deepspeed.runtime.zero.partitioned_param_coordinator": "hooks.parallel.zero3_parameters",
    "transformers.training_args": "hooks.frameworks.training_arguments",
    "transformers.trainer_utils": "savers.trainer.install_utils",
    "transformers.trainer": "hooks.frameworks.transformers",
    "lightning.pytorch.trainer.trainer": "hooks.frameworks.lightning",
    "pytorch_lightning.trainer.trainer": "hooks.frameworks.lightning",
    "lightning.fabric.plugins.environments.slurm": "hooks.frameworks.lightning_in_slurm",
    "lightning_fabric.plugins.environments.slurm": "hooks.frameworks.lightning_in_slurm",
    "pytorch_lightning.plugins.environments.slurm_environment": "hooks.frameworks.lightning_in_slurm",
    "accelerate.accelerator": "hooks.frameworks.accelerate",
    "mmengine.runner.runner": "hooks.frameworks.mmengine",
    "ultralytics.engine.trainer": "hooks.frameworks.ultralytics_trainer",
    "ultralytics.engine.model": "hooks.frameworks.ultralytics",
}
_SLOW_TO_IMPORT = ("torch", "torch._dynamo", "transformers.trainer")


def start(site_folder: str) -> None:
    startup.folder, startup.cwd = site_folder, os.getcwd()
    startup.environment.update(os.environ)
    startup.keeps_recipe = os.path.exists(os.path.join(site_folder, startup.RECIPES))
    if startup.WARM in sys._xoptions:
        startup.postponed = []
    elif os.path.exists(spares := os.path.join(site_folder, startup.SPARES)):
        _look_for_spare(spares)
    sys.meta_path.insert(0, _Watcher())
    for name in _WATCHED:
        if name in sys.modules:
            _attach(sys.modules[name])
    if startup.postponed is None:
        _begin(site_folder)


def wait_if_spare() -> None:
    """Call it once the user's own `sitecustomize` has run."""
    if (postponed := startup.postponed) is None:
        return
    from .warm.spare import Spare

    spare = Spare(sys._xoptions.pop(startup.WARM))
    spare.get_ready()
    spare.wait()
    startup.postponed = None
    _begin(startup.folder)
    for action in postponed:
        action()


def _look_for_spare(folder: str) -> None:
    from .process import options

    if os.path.exists(os.path.join(folder, name := startup.socket_name(sys.executable, options.head(), os.environ))):
        from .warm import stand_in

        stand_in.try_to_stand_in(name)


def _begin(site_folder: str) -> None:
    startup.began, startup.arguments = time.time(), sys.argv[1:]
    if "TRAINMEDIC_TRIAL" in os.environ:  # as `layout` has it, which would double this module's cost
        from .checkpoints import trial_guard

        trial_guard.install()
    earlier = None
    if os.path.exists(pins := os.path.join(site_folder, startup.PINS)):
        from .pinning import orders

        earlier = orders.carry_out(pins)
    seeds.begin(earlier)
    reads.install()
    if os.path.exists(os.path.join(site_folder, startup.ARGUMENT_EDITS)):
        from .process import edits

        edits.apply(os.path.join(site_folder, startup.ARGUMENT_EDITS))


def _attach(module: "Any") -> None:
    if not _WATCHED[module.__name__]:
        return
    ours, function = _WATCHED[module.__name__].rsplit(".", 1)
    try:
        getattr(__import__(f"{__package__}.{ours}", fromlist=[function]), function)(module)
    except Exception as error:
        patching = sys.modules.get(f"{__package__}.patching")
        if patching:
            patching.Part(module.__name__).fail(error)


def _without_collecting(run: "Any", module: "Any") -> None:
    """Collections take a fifth of the time that importing torch does, and find next to nothing."""
    if not gc.isenabled() or module.__name__ not in _SLOW_TO_IMPORT:
        run(module)
        return
    gc.disable()
    try:
        run(module)
    finally:
        if not gc.get_freeze_count():  # to the oldest generation, without a walk through each
            gc.freeze()
            gc.unfreeze()
        gc.enable()


class _Watcher:
    """Leaves finding and loading to the other finders, and acts when the module has run."""

    def __init__(self) -> None:
        self._looking: set[str] = set()
        self._note = __import__(f"{__package__}.warm.imports", fromlist=["note"]).note if startup.keeps_recipe else None

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name in self._looking:
            return None
        if self._note:
            self._note(name)
        if name not in _WATCHED:
            return None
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
            seeds.run_import(lambda module: _without_collecting(run, module), module)
            if module.__name__ == name:
                _attach(module)

        loader.exec_module = exec_module
        return spec
