"""Lightning. Its checkpoint has neither random state nor data position, so ours has both beside it."""

from __future__ import annotations

import contextlib
import copy
import os
import signal
import sys
from typing import Any, Callable

from ..patching import FAILED, Call, Part
from ..runs.resume_proof import resume
from ..saving import position, random_state
from ..saving.boundaries import boundaries
from ..saving.last_save import last_save
from ..saving.position import Position
from ..saving.saver import Saver, replaced
from . import callbacks

_BATCH_END, _IN_EPOCH = "batch end", "in epoch"  # pending: the validation that may be due; the rest of the epoch
_REPLICATED = ("SingleDeviceStrategy", "DDPStrategy")
_part = Part("Lightning saves")


def _progress(owner: Any, found: list[Any]) -> list[Any]:
    """Every counter of a loop, and of the loops in it."""
    for part in vars(owner).values():
        home = type(part).__module__
        if home.endswith("loops.progress") or hasattr(part, "_restarting"):
            found += [part] * home.endswith("loops.progress")
            _progress(part, found)
    return found


class LightningSaver(Saver):
    precedence = 3
    first_batch = 0  # the number that Lightning gave the first batch of this pass

    def __init__(self, trainer: Any, start: Position | None) -> None:
        super().__init__(trainer)
        self.start = start  # where it resumes from a save of ours, until it has taken that up
        self._progress = _progress(trainer.fit_loop, [])
        self._package = type(trainer.fit_loop).__module__.rpartition(".loops")[0]

    def _loaders(self) -> list[Any]:
        combined = self.owner.fit_loop._combined_loader
        return [] if combined is None else list(combined.flattened)

    def has_stateful_loader(self) -> bool:
        return any(hasattr(loader, "load_state_dict") for loader in self._loaders())

    def random(self) -> random_state.RandomState:
        return random_state.take(self.owner.strategy.root_device, self.generators())

    def models(self) -> list[Any]:
        return [self.owner.lightning_module]

    def generators(self) -> list[Any]:
        return random_state.generators_of(self._loaders())

    def is_sharded(self) -> bool:
        kinds = (
            kind.__name__ for kind in type(self.owner.strategy).__mro__ if kind.__module__.startswith(self._package)
        )
        return next(kinds) not in _REPLICATED

    def can_rescue(self) -> bool:
        """A stateful loader has moved on, and no mark can put it back."""
        return not self.has_stateful_loader()

    def parent_folder(self) -> str:
        trainer = self.owner
        folder = str(getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir)
        return "." if "://" in folder else folder

    def path_in(self, folder: str) -> str:
        return os.path.join(folder, f"step-{self.owner.global_step}", f"step={self.owner.global_step}.ckpt")

    def save(self, path: str) -> None:
        """An asynchronous plugin would return too early, and a barrier would wait for a rank whose write has failed."""
        strategy = self.owner.strategy
        is_asynchronous = type(io := strategy.checkpoint_io).__name__ == "AsyncCheckpointIO"
        barrier = strategy.barrier if self.is_sharded() else lambda *_, **__: None
        with replaced(strategy, _checkpoint_io=io.checkpoint_io if is_asynchronous else io, barrier=barrier):
            self.owner.save_checkpoint(path, weights_only=False)

    def scores(self) -> tuple[tuple[str, float], ...]:
        """Checkpoints, early stopping and a plateau's schedule may look at them only when the epoch ends."""
        logged = self.owner._logger_connector._callback_metrics
        return tuple((name, float(value)) for name, value in logged.items() if getattr(value, "ndim", None) == 0)

    def counters(self) -> Any:
        return [copy.copy(vars(each)) for each in self._progress], self.owner.fit_loop.epoch_loop._batches_that_stepped

    def set_counters(self, counters: Any) -> None:
        values, self.owner.fit_loop.epoch_loop._batches_that_stepped = counters
        for each, own in zip(self._progress, values):
            vars(each).update(own)

    def alone(self) -> Any:
        strategy = self.owner.strategy
        environment = getattr(strategy, "cluster_environment", None)
        return replaced(environment, global_rank=lambda: 0) if environment else contextlib.nullcontext()

    def yields_sigterm(self, handler: Any) -> bool:
        """Lightning's own ends the training unsaved."""
        parts = getattr(handler, "signal_handlers", None) or [None]
        homes = (getattr(part, "__module__", "") for part in parts)
        return all(home.startswith((self._package, __name__.partition(".")[0])) for home in homes)

    def pass_sigterm_on(self) -> None:
        if launcher := self.owner.strategy.launcher:
            with contextlib.suppress(NotImplementedError):
                launcher.kill(signal.SIGTERM)

    def before_death(self) -> None:
        error = sys.modules[f"{self._package}.utilities.exceptions"].SIGTERMException()
        sys.modules[f"{self._package}.trainer.call"]._interrupt(self.owner, error)

    def take_up(self, start: Position, fetcher: Any) -> None:
        """The batches are loaded again, which brings the workers' own generators to where they were."""
        if not self.has_stateful_loader():
            at_shuffle, at_first_batch = start.pass_start
            random_state.restore(at_shuffle, self.generators())
            iter(fetcher)
            random_state.restore(at_first_batch, self.generators())
            for _ in range(start.batches):
                next(fetcher, None)
        random_state.restore(start.random, self.generators())
        self.batches, self.pass_start = start.batches, start.pass_start
        torch, device = sys.modules["torch"], self.owner.strategy.root_device
        scores = {name: torch.tensor(value, device=device) for name, value in start.scores}
        self.owner._logger_connector._callback_metrics.update(scores)


def _saver(loop: Any) -> Any:
    return boundaries.saver_of(loop.trainer)


def _before_fit(call: Call) -> None:
    trainer, order = call.args[0].trainer, resume.order
    is_ours = order and trainer.ckpt_path and os.path.realpath(trainer.ckpt_path) == order.path
    start = position.of_resume() if is_ours else None
    if order and is_ours and order.split != 1:
        start = start and start._replace(batches=start.batches * order.split)
        _count_smaller_batches(trainer.fit_loop.epoch_loop.batch_progress, order.split)
    boundaries.use(LightningSaver(trainer, start))


def _count_smaller_batches(progress: Any, split: int) -> None:
    """The checkpoint has its place in the epoch in batches of the size that ran out of memory."""
    for tracker in (progress.total, progress.current):
        vars(tracker).update({name: count * split for name, count in vars(tracker).items()})


def _after_fit(call: Call, result: Any) -> None:
    if result is not FAILED:
        boundaries.leave(call.args[0].trainer)


def _before_shuffle(call: Call) -> None:
    saver = boundaries.saver
    if isinstance(saver, LightningSaver) and saver.owner and saver.owner.fit_loop._data_fetcher is call.args[0]:
        saver.pass_start = (saver.random(),)


def _before_batch(call: Call) -> None:
    if (saver := _saver(call.args[0])) and len(saver.pass_start) == 1:
        saver.pass_start += (saver.random(),)
        # After Lightning's own resume in the middle of an epoch, the loader begins anew and the count does not.
        saver.first_batch = call.args[0].batch_progress.current.ready


def _before_hooks(call: Call) -> None:
    """The step is complete, though Lightning counts it only after the callbacks, which may fail."""
    if call.get(1, "hook_name") == "on_train_batch_end" and (saver := boundaries.saver_of(call.args[0])):
        loop, counters = call.args[0].fit_loop.epoch_loop, saver.counters()
        loop.batch_progress.increment_completed()
        try:
            _mark_batch(saver, loop)
        finally:
            saver.set_counters(counters)
    elif call.get(1, "hook_name") == "on_validation_end" or call.kwargs.get("monitoring_callbacks"):
        boundaries.drop_mark()  # these change the best score and the patience, and must not run twice


def _after_hooks(call: Call, result: Any) -> None:
    if result is FAILED and call.get(1, "hook_name") == "on_train_batch_end" and boundaries.saver_of(call.args[0]):
        callbacks.after_failure([*call.args[0].callbacks, call.args[0].lightning_module], "on_train_batch_end")


def _mark_batch(saver: LightningSaver, loop: Any) -> None:
    saver.batches = loop.batch_progress.current.ready - saver.first_batch
    saver.pending = (_BATCH_END, _IN_EPOCH)
    boundaries.take_mark()


def _after_batch(call: Call, result: Any) -> None:
    if result is not FAILED and (saver := _saver(call.args[0])):
        _mark_batch(saver, call.args[0])


def _after_batch_end(call: Call, result: Any) -> None:
    if result is not FAILED and (saver := _saver(loop := call.args[0])):
        saver.pending = (_IN_EPOCH,)
        if loop.batch_progress.is_last_batch or loop._is_training_done or loop.trainer.should_stop:
            boundaries.take_mark()
        else:
            boundaries.reach()


def _after_epoch(call: Call, result: Any) -> None:
    if result is not FAILED and (saver := _saver(call.args[0])):
        saver.pending = ()
        boundaries.reach()


def _go_on(trainer: Any) -> None:
    """From here on the loops do as they do undisturbed, and make no guess at where the checkpoint was taken."""
    resume.is_taken_up, trainer.fit_loop.epoch_loop.restarting = True, False
    for loop in (trainer.fit_loop, trainer.fit_loop.epoch_loop):
        loop._restarting = loop._resuming_from_checkpoint = False


def _begin_epoch(begin: Callable[[Any], None], loop: Any) -> None:
    if (saver := _saver(loop)) and (start := saver.start) and not start.pending:
        saver.start = None
        _go_on(loop.trainer)
        loop.reset_restart_stage()
        loop.epoch_loop.reset_restart_stage()
        random_state.restore(start.random, saver.generators())
    begin(loop)


def _advance(advance: Callable[[Any, Any], None], loop: Any, fetcher: Any) -> None:
    if (saver := _saver(loop)) and (start := saver.start):
        saver.start, done = None, loop.batch_progress.current.ready
        _go_on(loop.trainer)
        saver.take_up(start, fetcher)
        saver.first_batch = done - start.batches
        fetcher.fetched += 0 if saver.has_stateful_loader() else saver.first_batch
        if _BATCH_END in start.pending:
            return
        if loop._is_training_done:
            raise StopIteration
    advance(loop, fetcher)


def install(module: Any) -> None:
    package = module.__name__.rpartition(".trainer.")[0]

    def find(name: str) -> Any:
        home, _, name = name.rpartition(".")
        return getattr(sys.modules.get(f"{package}.{home}"), name, None)

    fit, epoch = find("loops.fit_loop._FitLoop"), find("loops.training_epoch_loop._TrainingEpochLoop")
    if not (fit and epoch):  # before 2.0
        return
    _part.wrap(fit, "run", _before_fit, _after_fit)
    _part.wrap(fit, "on_advance_end", after=_after_epoch)
    _part.wrap(epoch, "advance", _before_batch, _after_batch)
    _part.wrap(sys.modules[f"{package}.trainer.call"], "_call_callback_hooks", _before_hooks, _after_hooks)
    _part.wrap(epoch, "on_advance_end", after=_after_batch_end)
    _part.wrap(find("loops.fetchers._DataFetcher"), "__iter__", _before_shuffle)
    _part.wrap(find("loops.evaluation_loop._EvaluationLoop"), "run", lambda _: boundaries.before_evaluation())
    signals = find("trainer.connectors.signal_connector._SignalConnector")
    _part.wrap(signals, "teardown", after=lambda *_: last_save.catch_sigterm())
    # Rank 0 kills itself and the others once one of the ranks that it started has failed.
    launch = find("strategies.launchers.subprocess_script._launch_process_observer")
    _part.wrap(
        launch and launch.__globals__.get("_ChildProcessObserver"),
        "_terminate_all",
        lambda _: last_save.rescue_at_once(),
    )
    position.if_resumed_from((fit, "on_advance_start", _begin_epoch), (epoch, "advance", _advance))
