"""Where the probe attaches to torch."""

from __future__ import annotations

import os
import sys
from typing import Any

from ...protocol import layout
from .. import patching, startup
from ..channel import settings
from ..checkpoints import distributed  # noqa: F401
from ..checkpoints.saves import saves
from ..continuity import state
from ..continuity.notes import notes
from ..heartbeat import infiniband, thread
from ..patching import FAILED, Call
from ..pinning import report as pinning
from ..pinning import seeds
from ..process import identity, program
from ..runs.resume_proof import resume
from ..runs.tracker import runs
from ..saving.boundaries import boundaries
from ..saving.last_save import last_save
from ..saving.ordered import ordered
from ..script import report
from ..training import bad_batches, graph_replays
from ..training.learning_rate import learning_rate
from ..training.manual_updates import manual_updates
from ..training.steps import steps
from ..warm import recipes

# All are imported here so that they are loaded by the time our code is hidden from torch.compile.
from . import clipping, exits, frameworks, loaders, parallel, rendezvous  # noqa: F401


def torch(torch: Any) -> None:
    part = steps.part
    runs.before_end.append(lambda: part.run(steps.flush))
    part.wrap(torch.autograd, "backward", steps.before_backward)
    part.wrap(torch.optim.Optimizer, "__init__", after=_on_new_optimizer)
    part.wrap(torch.optim.Optimizer, "__setstate__", after=_on_new_optimizer)
    part.wrap(torch.optim.Optimizer, "zero_grad", steps.drop_losses)
    part.wrap(torch.nn.Module, "zero_grad", steps.drop_losses)
    _scaler(getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler)
    clipping.install(torch.nn.utils)
    graph_replays.install(getattr(torch.cuda, "CUDAGraph", None))
    rendezvous.install(torch.distributed, _start_heartbeat)
    _waits(torch)
    loaders.install(torch.utils.data)
    saves.install(torch)
    steps.before_first_step += [_start_heartbeat, report.before_first_step, _report_pins]
    patching.Part("seeds").run(seeds.of_torch, torch)
    notes.part.run(notes.install, torch)
    saves.after_state.append(notes.after_save)
    _saving()
    startup.once_started(lambda: patching.Part("torch").run(_begin, torch))
    steps.after_step.append(infiniband.Network().after_step)
    if "torch._dynamo.eval_frame" in sys.modules:
        patching.hide_from_dynamo(sys.modules["torch._dynamo.eval_frame"])


def _begin(torch: Any) -> None:
    runs.part.run(program.own_id)
    exits.install()
    report.install()
    pinning.install()
    notes.begin()
    if any(run.bad_steps for run in settings.runs.values()):
        bad_batches.keep_statistics(torch)
    if startup.keeps_recipe:
        recipes.install()
    if layout.TRIAL_VARIABLE in os.environ:
        from .trial import Trial

        Trial().install()
    if identity.is_launched_rank() and "_inductor" not in sys.argv[0]:  # compile workers inherit RANK
        _start_heartbeat()


def _report_pins() -> None:
    pinning.before_first_step(notes.part.run(state.generators) or {}, is_resumed=resume.run is not None)


def _saving() -> None:
    steps.after_step.append(boundaries.after_step)
    steps.on_loss.append(last_save.on_loss)
    steps.before_gradients_apply.append(last_save.before_update)
    boundaries.at_first += [lambda: ordered.part.run(ordered.start), lambda: last_save.part.run(last_save.start)]


def _start_heartbeat() -> None:
    thread.start(thread.RankBeat())


def _waits(torch: Any) -> None:
    ddp, waits = torch.nn.parallel.DistributedDataParallel, steps.waits
    steps.replicas.part.wrap(ddp, "__init__", after=steps.replicas.after_ddp)
    waits.part.wrap(ddp, "_distributed_broadcast_coalesced", waits.enter, waits.leave)
    # Not the collectives themselves, which torch.compile knows by their identity.
    work = getattr(getattr(torch._C, "_distributed_c10d", None), "Work", None)
    waits.part.wrap(work, "wait", waits.enter_collective, waits.leave_collective)


def _on_new_optimizer(call: Call, result: Any) -> None:
    if result is not FAILED:
        optimizer = call.args[0]
        steps.optimizers.add(optimizer)
        manual_updates.part.on = False
        runs.part.run(runs.on_new_optimizer, optimizer)
        notes.on_new_optimizer()
        learning_rate.on_new_optimizer(optimizer)  # first, so that the run is known by the time its wrapper is reached
        steps.part.wrap(type(optimizer), "step", steps.before_step, steps.after_optimizer_step)


def _scaler(scaler: Any) -> None:
    steps.part.wrap(scaler, "scale", after=steps.scaling.after_scale)
    steps.part.wrap(scaler, "unscale_", after=steps.scaling.after_unscale)
    steps.part.wrap(scaler, "step", steps.before_scaler_step, steps.after_scaler_step)


def sharded_scaler(module: Any) -> None:
    _scaler(module.ShardedGradScaler)


def npu_scaler(module: Any) -> None:
    _scaler(module.GradScaler)


def npu(torch_npu: Any) -> None:
    """Importing it puts its own function in the place of `torch.load`."""
    saves.wrap_serialization(sys.modules["torch"])
    graph_replays.install(getattr(torch_npu.npu, "NPUGraph", None))
