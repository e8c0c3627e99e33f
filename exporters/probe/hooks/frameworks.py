"""Where the probe attaches to the training frameworks and the checkpoint libraries."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from ...protocol import layout, saving
from ...protocol.checkpoints import FileKind, Framework
from ...protocol.options import TIMESTAMP, Option, Syntax
from ...protocol.runs import position_of
from ..channel import settings
from ..checkpoints.saves import listing, path_of, saves
from ..patching import FAILED, Call, Part
from ..process import options, program
from ..runs.resume_proof import resume
from ..runs.tracker import runs, settings_of
from ..savers import accelerate as accelerate_saver
from ..savers import deepspeed as deepspeed_saver
from ..savers import lightning as lightning_saver
from ..savers import mmengine as mmengine_saver
from ..savers import trainer as trainer_saver
from ..script import report
from . import parallel

_OF_ONE_START = re.compile(rf"(?:\bv\d+-)?(?:{TIMESTAMP.pattern})")  # ms-swift counts its folders too
_VERSION = re.compile(r"/version_\d+(?=/)")
_TRAINER_SETTINGS = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "max_steps"),
    *("per_device_eval_batch_size", "eval_accumulation_steps"),
)


def _checkpoint_for(folder: str | None = None) -> str | None:
    """The checkpoint, if it belongs to the call of `train` or `fit` that is beginning."""
    runs.begins_with_next_optimizer = runs.current is not None
    order = resume.order
    if not order or not order.in_framework or resume.was_handed_over:
        return None
    own, theirs = os.path.realpath(folder or "."), os.path.dirname(saving.without_extra_folder(order.path))
    if folder is not None and _OF_ONE_START.sub("", own) != _OF_ONE_START.sub("", theirs):
        return None  # another of the script's trainers wrote it
    if (folder is None or own != theirs) and runs.position < position_of(order.run):
        return None
    resume.was_handed_over = True
    return order.path


def _note_length(name: str, value: object) -> None:
    if type(value) is int and value > 0:
        report.framework_options.append(Option(name, Syntax.FILE, value))


def safetensors(module: Any) -> None:
    def before(call: Call) -> None:
        saves.before_save(call, call.get(0, "tensors"), call.get(1, "filename"))

    def after_load(call: Call, loaded: Any) -> None:
        resume.on_load(path_of(call.get(0, "filename")), loaded)

    saves.part.wrap(module, "save_file", before, saves.after_save)
    saves.part.wrap(module, "load_file", after=after_load)


def training_arguments(module: Any) -> None:
    """The batch size and accumulation are often written into the script, where only we can reach them."""

    def before(call: Call) -> None:
        vars(call.args[0]).update(settings_of(f"{program.own_id()}/{runs.position}").trainer_arguments)
        for name in _TRAINER_SETTINGS:
            options.parsed[f"TrainingArguments.{name}"] = getattr(call.args[0], name) or 0

    Part("Trainer settings").wrap(module.TrainingArguments, "__post_init__", before)


def transformers(module: Any) -> None:
    def before_train(call: Call) -> None:
        if getattr((trainer := call.args[0]).model, "supports_gradient_checkpointing", False):
            options.parsed["TrainingArguments.gradient_checkpointing"] = int(trainer.args.gradient_checkpointing)
        if path := _checkpoint_for(trainer.args.output_dir):
            call.set(1, "resume_from_checkpoint", path)

    def folder_of(trainer: Any) -> str:
        parent = trainer._get_output_dir(trial=None)
        return os.path.realpath(os.path.join(parent, f"checkpoint-{trainer.state.global_step}"))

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
        if settings.batch_changed:
            trainer._train_batch_size = min(trainer._train_batch_size, trainer.args.train_batch_size)

    trainer_saver.install(module)  # first, so that it sees the checkpoint that is handed over below
    Part("Trainer resume").wrap(module.Trainer, "train", before_train)
    Part("Trainer batch size").wrap(module.Trainer, "get_train_dataloader", before_loader)
    saves.part.wrap(module.Trainer, "_save_checkpoint", before_save, after_save)


def lightning_in_slurm(module: Any) -> None:
    """It would take Slurm's tasks for its ranks, and start none of its own."""
    if os.getenv(layout.ONE_TASK_VARIABLE) and os.getenv("SLURM_NTASKS") == os.getenv("NNODES"):
        module.SLURMEnvironment.detect = staticmethod(lambda: False)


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
        _note_length("max_steps", call.args[0].max_steps)
        _note_length("max_epochs", call.args[0].max_epochs)
        if path := _checkpoint_for():
            call.set(5, "ckpt_path", path)

    def before_best_model(call: Call) -> None:
        """A restart gets a new folder, and Lightning would then forget its best score so far.

        Where that is only the logger's next version, the checkpoints stay where a wrapper expects them.
        """
        if resume.was_read and resume.run is None and resume.order:
            callback, state = call.args[0], call.get(1, "state_dict")
            old = state.get("dirpath", callback.dirpath)
            if old and _VERSION.sub("", str(old)) == _VERSION.sub("", str(callback.dirpath)):
                callback.dirpath = old
            elif old != callback.dirpath:
                call.set(1, "state_dict", {**state, "dirpath": callback.dirpath, "last_model_path": ""})

    def before_rotation(call: Call) -> None:
        """Lightning spares the checkpoint that it has resumed from, which an undisturbed run would not have left."""
        if resume.was_handed_over:
            connector = call.get(1, "trainer")._checkpoint_connector
            path, connector._ckpt_path = connector._ckpt_path, None
            call.undo = lambda: setattr(connector, "_ckpt_path", path)

    lightning_saver.install(module)
    callbacks = sys.modules[module.__name__.replace("trainer.trainer", "callbacks")]
    Part("Lightning resume").wrap(module.Trainer, "fit", before_fit)
    Part("Lightning best model").wrap(callbacks.ModelCheckpoint, "load_state_dict", before_best_model)
    Part("Lightning rotation").wrap(callbacks.ModelCheckpoint, "_should_remove_checkpoint", before_rotation)
    saves.part.wrap(module.Trainer, "save_checkpoint", before_save, after_save)


def accelerate(module: Any) -> None:
    def before(call: Call) -> None:
        call.note = listing(folder) if (folder := call.get(1, "output_dir")) else {}

    def after(call: Call, folder: Any) -> None:
        if isinstance(folder, (str, os.PathLike)) and call.args[0].is_main_process:
            saves.finish_folder(os.fspath(folder), call.note)

    accelerate_saver.install(module)
    saves.part.wrap(module.Accelerator, "save_state", before, after)


def mmengine(module: Any) -> None:
    def before_train(call: Call) -> None:
        if path := _checkpoint_for():
            call.args[0]._resume, call.args[0]._load_from = True, path

    def after_load(call: Call, _: Any) -> None:
        _note_length("max_steps", getattr(call.args[0]._train_loop, "max_iters", None))

    def before_save(call: Call) -> None:
        if call.args[0].rank == 0 and call.get(4, "save_optimizer", True):
            call.note = path_of(os.path.join(call.get(1, "out_dir"), call.get(2, "filename")))
            saves.announce(call.note)

    def after_save(call: Call, result: Any) -> None:
        if call.note and result is not FAILED:
            saves.finish(call.note, FileKind.RESUMABLE, framework=Framework.MMENGINE)

    mmengine_saver.install(module)
    part = Part("mmengine resume")
    part.wrap(module.Runner, "train", before_train)
    part.wrap(module.Runner, "load_or_resume", after=after_load)
    saves.part.wrap(module.Runner, "save_checkpoint", before_save, after_save)


def ultralytics(module: Any) -> None:
    def before_train(call: Call) -> None:
        if path := _checkpoint_for():
            call.args[0]._load(path)  # as `YOLO(path).train(resume=True)`
            call.kwargs["resume"] = True

    Part("Ultralytics resume").wrap(module.Model, "train", before_train)


def ultralytics_trainer(module: Any) -> None:
    def before_save(call: Call) -> None:
        saves.announce(os.path.realpath(call.args[0].last))

    def after_save(call: Call, result: Any) -> None:
        if result is not FAILED:
            saves.finish(os.path.realpath(call.args[0].last), FileKind.RESUMABLE, framework=Framework.ULTRALYTICS)

    saves.part.wrap(module.BaseTrainer, "train", lambda call: _note_length("max_epochs", call.args[0].epochs))
    saves.part.wrap(module.BaseTrainer, "save_model", before_save, after_save)


def deepspeed(module: Any) -> None:
    def after_save(call: Call, result: Any) -> None:
        engine = call.args[0]
        if result is not FAILED and engine.global_rank == 0:
            tag = call.get(2, "tag") or f"global_step{engine.global_steps}"
            saves.finish_folder(os.path.join(call.get(1, "save_dir"), str(tag)), {})

    deepspeed_saver.install(module)
    parallel.deepspeed(module.DeepSpeedEngine)
    saves.part.wrap(module.DeepSpeedEngine, "save_checkpoint", after=after_save)
