"""Where the probe attaches to Transformers, Lightning, DeepSpeed and the checkpoint libraries."""

from __future__ import annotations

import os
from typing import Any

from ...protocol.checkpoints import FileKind, Framework
from ...protocol.runs import position_of
from ..channel import settings
from ..checkpoints.saves import listing, path_of, saves
from ..patching import FAILED, Call, Part
from ..process import options, program
from ..runs.resume_proof import resume
from ..runs.tracker import runs, settings_of
from ..tensors.readback import snapshot
from ..training.steps import steps


def _resume(call: Call, position: int, name: str, folder: str | None = None) -> None:
    """Hand the checkpoint to the call of `train` or `fit` that it belongs to."""
    runs.begins_with_next_optimizer = runs.current is not None
    order = resume.order
    if not order or not order.in_framework or resume.was_handed_over:
        return
    if folder is not None and os.path.realpath(folder) != os.path.dirname(order.path):
        return  # another of the script's trainers wrote it
    if folder is None and runs.position < position_of(order.run):
        return
    resume.was_handed_over = True
    call.set(position, name, order.path)


def safetensors(module: Any) -> None:
    def before(call: Call) -> None:
        saves.before_save(call, call.get(0, "tensors"), call.get(1, "filename"))

    def after_load(call: Call, loaded: Any) -> None:
        resume.on_load(path_of(call.get(0, "filename")), loaded)

    saves.part.wrap(module, "save_file", before, saves.after_save)
    saves.part.wrap(module, "load_file", after=after_load)


def distributed_checkpoint(module: Any) -> None:
    writer = getattr(module, "_FileSystemWriter", module.FileSystemWriter)

    def before(call: Call) -> None:
        # An asynchronous save finishes steps later.
        vars(call.args[0])["_trainmedic_before"] = listing(str(call.args[0].path)), steps.step

    def after(call: Call, result: Any) -> None:
        if result is not FAILED:
            saves.finish_folder(str(call.args[0].path), *vars(call.args[0]).pop("_trainmedic_before", ({}, None)))

    saves.part.wrap(writer, "set_up_storage_writer", before)
    saves.part.wrap(writer, "finish", after=after)


def training_arguments(module: Any) -> None:
    """The batch size and accumulation are often written into the script, where only we can reach them."""

    def before(call: Call) -> None:
        vars(call.args[0]).update(settings_of(f"{program.own_id()}/{runs.position}").trainer_arguments)
        for name in ("per_device_train_batch_size", "gradient_accumulation_steps", "max_steps"):
            options.parsed[f"TrainingArguments.{name}"] = getattr(call.args[0], name)

    Part("Trainer settings").wrap(module.TrainingArguments, "__post_init__", before)


def transformers(module: Any) -> None:
    def before_train(call: Call) -> None:
        _resume(call, 1, "resume_from_checkpoint", call.args[0].args.output_dir)

    def folder_of(trainer: Any) -> str:
        return os.path.realpath(os.path.join(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}"))

    def before_save(call: Call) -> None:
        if call.args[0].args.should_save:
            call.note = listing(folder_of(call.args[0]))
            saves.announce(folder_of(call.args[0]))

    def after_save(call: Call, result: Any) -> None:
        trainer = call.args[0]
        if result is not FAILED and trainer.args.should_save:
            saves.finish_folder(folder_of(trainer), call.note, framework=Framework.TRANSFORMERS)

    def before_loader(call: Call) -> None:
        trainer = call.args[0]  # it has just restored the old batch size from the checkpoint
        trainer._train_batch_size = min(trainer._train_batch_size, trainer.args.train_batch_size)

    Part("Trainer resume").wrap(module.Trainer, "train", before_train)
    if settings.batch_changed:
        Part("Trainer batch size").wrap(module.Trainer, "get_train_dataloader", before_loader)
    saves.part.wrap(module.Trainer, "_save_checkpoint", before_save, after_save)


def lightning(module: Any) -> None:
    def before_save(call: Call) -> None:
        trainer = call.args[0]
        if trainer.is_global_zero and not call.get(2, "weights_only"):
            call.note = path_of(call.get(1, "filepath"))
            saves.announce(call.note)

    def after_save(call: Call, result: Any) -> None:
        if call.note and result is not FAILED:
            if os.path.isdir(call.note):
                saves.finish_folder(call.note, {}, framework=Framework.LIGHTNING)
            else:
                saves.finish(call.note, FileKind.RESUMABLE, framework=Framework.LIGHTNING)

    def before_fit(call: Call) -> None:
        _resume(call, 5, "ckpt_path")

    Part("Lightning resume").wrap(module.Trainer, "fit", before_fit)
    saves.part.wrap(module.Trainer, "save_checkpoint", before_save, after_save)


def deepspeed(module: Any) -> None:
    """Its optimizers see scaled losses and flat shards, so the numbers come from the engine."""

    def before_backward(call: Call) -> None:
        engine, loss = call.args[0], snapshot(call.get(1, "loss"))
        if loss is not None and call.kwargs.get("scale_wrt_gas", True):
            loss = loss / engine.gradient_accumulation_steps()
        steps.note_loss(call, loss)

    def leave_step() -> None:
        steps.framework_steps = False

    def before_step(call: Call) -> None:
        engine = call.args[0]
        steps.framework_steps, call.undo = True, leave_step
        steps.begin_step(engine.optimizer)
        call.note = engine.optimizer.loss_scale if engine.fp16_enabled() else None
        if engine.optimizer is engine.basic_optimizer:
            steps.measure(engine.optimizer)

    def after_step(call: Call, result: Any) -> None:
        engine = call.args[0]
        if result is not FAILED:
            if engine.optimizer is not engine.basic_optimizer:
                steps.gradients.reuse(engine.get_global_grad_norm())
            steps.end_step(bool(getattr(engine.optimizer, "overflow", False)), snapshot(call.note))

    def after_save(call: Call, result: Any) -> None:
        engine = call.args[0]
        if result is not FAILED and engine.global_rank == 0:
            tag = call.get(2, "tag") or f"global_step{engine.global_steps}"
            saves.finish_folder(os.path.join(call.get(1, "save_dir"), str(tag)), {})

    engine_type = module.DeepSpeedEngine
    steps.part.wrap(engine_type, "backward", before_backward)
    steps.part.wrap(engine_type, "_take_model_step", before_step, after_step)
    saves.part.wrap(engine_type, "save_checkpoint", after=after_save)
