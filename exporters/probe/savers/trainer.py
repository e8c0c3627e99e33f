"""Transformers' Trainer, and all that is built on it."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import sys
import time
from typing import Any, Callable, Iterator

from ..patching import FAILED, Call, Part, around
from ..runs.resume_proof import resume
from ..saving import position
from ..saving.boundaries import boundaries
from ..saving.last_save import last_save
from ..saving.position import Position
from ..saving.saver import Saver, replaced
from . import callbacks
from .accelerate import as_process

_STEP_END, _EPOCH_END = "on_step_end", "on_epoch_end"
_SAVE = "save"  # pending in place of an event whose evaluation is done
_part = Part("Trainer saves")


def _nothing(*_: Any, **__: Any) -> None:
    pass


class TrainerSaver(Saver):
    precedence = 3

    def __init__(self, trainer: Any, start: Position | None) -> None:
        super().__init__(trainer)
        self.start = start  # where it resumes from a save of ours, until it has taken that up
        self.ignored_keys: Any = None

    def models(self) -> list[Any]:
        return [self.owner.model]

    def is_sharded(self) -> bool:
        trainer = self.owner
        kind = trainer.accelerator.distributed_type.value
        is_split = kind != "NO" and not kind.startswith("MULTI_")
        return is_split or getattr(trainer, "is_distributed_loading_by_transformers", False)

    def parent_folder(self) -> str:
        return str(self.owner.args.output_dir)

    def path_in(self, folder: str) -> str:
        return os.path.join(folder, f"checkpoint-{self.owner.state.global_step}")

    def save(self, path: str) -> None:
        """With no strategy, it does not take our folder for the best model's."""
        trainer = self.owner
        args, state = trainer.args, trainer.state
        whole = {"save_only_model": False, "push_to_hub": False, "save_total_limit": None}
        stateful = copy.deepcopy(getattr(state, "stateful_callbacks", None))
        with replaced(args, save_strategy=type(args.save_strategy)("no"), **whole), replaced(
            state, stateful_callbacks=stateful
        ), replaced(trainer, _get_output_dir=lambda trial=None: os.path.dirname(path)):
            trainer._save_checkpoint(trainer.model_wrapped, None)

    def counters(self) -> Any:
        trainer = self.owner
        return getattr(trainer.state, "num_input_tokens_seen", 0), trainer.state.global_step

    def set_counters(self, counters: Any) -> None:
        self.owner.state.num_input_tokens_seen, self.owner.state.global_step = counters

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with as_process(0), replaced(self.owner, store_flos=_nothing, _save_rng_state=_nothing):
            yield

    def save_for(self, rank: int, path: str, position: Position) -> None:
        with as_process(rank):
            type(self.owner)._save_rng_state(self.owner, path)

    def finish_step(self, pending: tuple[str, ...]) -> None:
        """The evaluation and the save that were due at the checkpoint's step, which Trainer's resume leaves out."""
        trainer, flow = self.owner, sys.modules["transformers.trainer_callback"].DefaultFlowCallback()
        known = {
            "tr_loss": sys.modules["torch"].zeros((), device=trainer.args.device),
            "model": trainer.model_wrapped,
            "epoch": int(trainer.state.epoch - 1e-9),
            "ignore_keys_for_eval": self.ignored_keys,
            "start_time": time.time(),
        }
        names = inspect.signature(trainer._maybe_log_save_evaluate).parameters
        for event in pending:
            if event == _SAVE:
                trainer.control.should_save, trainer.control.should_evaluate = True, False
            else:
                getattr(flow, event)(trainer.args, trainer.state, trainer.control)
            trainer.control.should_log = False
            trainer._maybe_log_save_evaluate(**{name: known.get(name) for name in names})


def _before_train(call: Call) -> None:
    path = call.get(1, "resume_from_checkpoint")
    start = position.of_resume() if resume.order and path == resume.order.path else None
    boundaries.use(saver := TrainerSaver(call.args[0], start))
    saver.ignored_keys = call.get(3, "ignore_keys_for_eval")


def _after_train(call: Call, result: Any) -> None:
    if result is not FAILED:
        boundaries.leave(call.args[0])


def _saver_of(handler: Any) -> TrainerSaver | None:
    saver = boundaries.saver
    return (
        saver if isinstance(saver, TrainerSaver) and getattr(saver.owner, "callback_handler", None) is handler else None
    )


def _before_step_end(call: Call) -> None:
    if saver := _saver_of(call.args[0]):
        is_last = abs((epoch := saver.owner.state.epoch) - round(epoch)) < 1e-9
        saver.pending = (_STEP_END, _EPOCH_END)[: 1 + is_last]
        boundaries.take_mark()


def _after_step_end(call: Call, result: Any) -> None:
    if result is FAILED and _saver_of(call.args[0]):
        callbacks.after_failure(call.args[0].callbacks, _STEP_END)


def _before_own_save(call: Call) -> None:
    """The evaluation has changed the best score and the patience, so it must not be done again."""
    if (saver := boundaries.saver_of(call.args[0])) and saver.pending and "_get_output_dir" not in vars(call.args[0]):
        saver.pending = (_SAVE, *saver.pending[1:])
        boundaries.take_mark()


def _after_duties(call: Call, result: Any) -> None:
    """Logging, evaluating and saving, after a step or after an epoch."""
    saver = boundaries.saver_of(call.args[0])
    if saver and result is not FAILED and saver.pending:
        saver.pending = saver.pending[1:]
        if saver.pending or call.args[0].control.should_training_stop:
            boundaries.take_mark()
        else:
            boundaries.reach()


def _after_backward(call: Call, loss: Any) -> None:
    """Trainer is about to wait for this value itself."""
    if loss is not FAILED and call.args[0].args.logging_nan_inf_filter and loss.device.type in ("cuda", "npu"):
        last_save.on_loss(loss.item())


def _load_random_state(load: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> None:
    load(trainer, *args, **kwargs)
    if (saver := boundaries.saver_of(trainer)) and (start := saver.start):
        saver.start, resume.is_taken_up = None, True
        saver.finish_step(start.pending)


def _begin(begin: Callable[..., Any], handler: Any, *args: Any, **kwargs: Any) -> Any:
    """Resumed at the end of its last epoch, Trainer would go straight on to load its best model."""
    control = begin(handler, *args, **kwargs)
    if (saver := _saver_of(handler)) and saver.start and resume.order:
        state = saver.owner.state
        if state.global_step >= state.max_steps and state.epoch > state.num_train_epochs - 1e-9:
            saver.owner._load_rng_state(resume.order.path)
    return control


def _fetch(fetch: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Resumed at its very last step, Trainer would take one more."""
    if (saver := boundaries.saver_of(trainer)) and saver.start and trainer.state.global_step >= trainer.state.max_steps:
        trainer.control.should_training_stop = True
        return [], None
    return fetch(trainer, *args, **kwargs)


def install(module: Any) -> None:
    trainer, handler = module.Trainer, module.CallbackHandler
    _part.wrap(trainer, "train", _before_train, _after_train)
    _part.wrap(trainer, "training_step", after=_after_backward)
    _part.wrap(handler, _STEP_END, _before_step_end, _after_step_end)
    _part.wrap(trainer, "_evaluate", lambda _: boundaries.before_evaluation())
    _part.wrap(handler, "on_evaluate", lambda _: boundaries.drop_mark())
    _part.wrap(trainer, "_save_checkpoint", _before_own_save)
    _part.wrap(trainer, "_maybe_log_save_evaluate", after=_after_duties)
    position.if_resumed_from(
        (trainer, "_load_rng_state", _load_random_state),
        (trainer, "get_batch_samples", _fetch),
        (handler, "on_train_begin", _begin),
    )


def _last_checkpoint(find: Callable[[Any], Any], folder: Any) -> Any:
    """Scripts refuse an output folder that is not empty and has no checkpoint."""
    order, found = resume.order, find(folder)
    is_ours = order and os.path.dirname(os.path.dirname(order.path)) == os.path.realpath(folder)
    return order.path if order and is_ours and position.is_resumed_from() and not found else found


def install_utils(module: Any) -> None:
    around(module, "get_last_checkpoint", _last_checkpoint)
