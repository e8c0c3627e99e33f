"""mmengine's Runner. Its checkpoint has neither random state nor a place in the epoch, so ours has both beside it."""

from __future__ import annotations

import os
from typing import Any, Callable

from ..patching import FAILED, Call, Part
from ..runs.resume_proof import resume
from ..saving import position, random_state
from ..saving.boundaries import boundaries
from ..saving.position import Position
from ..saving.saver import Saver, replaced
from . import callbacks

_SCHEDULE, _VALIDATION, _IN_EPOCH = "schedule", "validation", "in epoch"  # pending
_part = Part("mmengine saves")


class MmengineSaver(Saver):
    precedence = 3

    def __init__(self, runner: Any, start: Position | None) -> None:
        super().__init__(runner)
        self.start = start  # where it resumes from a save of ours, until it has taken that up
        self.by_epoch = hasattr(runner.train_loop, "run_epoch")
        self.done = (0, 0)  # epochs and iterations

    def random(self) -> random_state.RandomState:
        return random_state.take(next(self.owner.model.parameters()).device, self.generators())

    def models(self) -> list[Any]:
        return [self.owner.model]

    def generators(self) -> list[Any]:
        return random_state.generators_of([self.owner.train_loop.dataloader])

    def schedulers(self) -> list[Any]:
        """Those that step with each iteration."""
        given = self.owner.param_schedulers or []
        groups = given.values() if isinstance(given, dict) else [given]
        return [scheduler for group in groups for scheduler in group if not scheduler.by_epoch]

    def is_sharded(self) -> bool:
        return "Sharded" in type(self.owner.model).__name__

    def parent_folder(self) -> str:
        return str(self.owner.work_dir)

    def path_in(self, folder: str) -> str:
        return os.path.join(folder, f"step-{self.done[1]}", f"iter_{self.done[1]}.pth")

    def save(self, path: str) -> None:
        self.owner.save_checkpoint(*os.path.split(path), meta=dict(zip(("epoch", "iter"), self.done)))

    def counters(self) -> Any:
        return self.done

    def set_counters(self, counters: Any) -> None:
        self.done = counters

    def alone(self) -> Any:
        return replaced(self.owner, _rank=0)

    def take_up(self) -> None:
        start, self.start, resume.is_taken_up = self.start, None, True
        if start:
            random_state.restore(start.random, self.generators())
            for scheduler in self.schedulers() if _SCHEDULE in start.pending else ():
                scheduler.step()
            if _VALIDATION in start.pending:
                self.owner.val_loop.run()


def _is_validation_due(runner: Any, count: int, last: int) -> bool:
    loop = runner.train_loop
    return bool(runner._val_loop and count >= loop.val_begin and (count % loop.val_interval == 0 or count == last))


def _before_hook(call: Call) -> None:
    runner, event = call.args[0], call.get(1, "fn_name")
    if event == "before_train":
        is_ours = resume.order and runner._load_from == resume.order.path
        boundaries.use(MmengineSaver(runner, position.of_resume() if is_ours else None))
    elif not (saver := boundaries.saver_of(runner)):
        return
    elif event == "after_train_epoch":  # it steps the schedulers
        boundaries.drop_mark()
    elif event == "after_train_iter":
        call.note = [scheduler._global_step for scheduler in saver.schedulers()]
    elif event == "before_val":
        saver.done, saver.pending, saver.batches = (runner.epoch, runner.iter), (_VALIDATION,), 0
        boundaries.take_mark()
        boundaries.before_evaluation()
    elif event == "before_train_epoch" and not saver.start:
        saver.done, saver.pending, saver.batches = (runner.epoch, runner.iter), (), 0
        boundaries.reach()


def _after_iteration(saver: MmengineSaver, call: Call, has_failed: bool) -> None:
    """A hook may have failed before the one that steps the schedulers."""
    runner = saver.owner
    saver.done, saver.batches = (runner.epoch, runner.iter + 1), call.kwargs["batch_idx"] + 1
    is_due = not saver.by_epoch and _is_validation_due(runner, runner.iter + 1, runner.max_iters)
    saver.pending = (_IN_EPOCH,) if saver.by_epoch else (_VALIDATION,) * is_due
    if has_failed:
        saver.pending += (_SCHEDULE,) * (call.note == [scheduler._global_step for scheduler in saver.schedulers()])
        boundaries.take_mark()
        callbacks.after_failure(runner.hooks, "after_train_iter")
    else:
        boundaries.reach()


def _after_hook(call: Call, result: Any) -> None:
    runner, event = call.args[0], call.get(1, "fn_name")
    if not (saver := boundaries.saver_of(runner)):
        return
    if event == "after_train_iter":
        _after_iteration(saver, call, result is FAILED)
    elif result is FAILED:
        return
    elif event == "after_train":
        boundaries.leave(runner)
    elif event == "before_train_epoch" and saver.by_epoch:
        if saver.start:
            random_state.restore(saver.start.pass_start[0], saver.generators())
        saver.pass_start = (saver.random(),)
    elif event == "after_val" and not saver.by_epoch:
        saver.pending = ()
        boundaries.take_mark()


def _run_epoch(run: Callable[[Any], None], loop: Any) -> None:
    if (saver := boundaries.saver_of(loop.runner)) and saver.start and _IN_EPOCH not in saver.start.pending:
        saver.take_up()
    run(loop)


def _run_iter(run: Callable[..., None], loop: Any, index: int, *args: Any, **kwargs: Any) -> None:
    """The batches that have been trained on are loaded again, and passed over."""
    if not ((saver := boundaries.saver_of(loop.runner)) and saver.start):
        run(loop, index, *args, **kwargs)
    elif index + 1 >= saver.start.batches:
        saver.take_up()


def _next_batch(fetch: Callable[[Any], Any], batches: Any) -> Any:
    """The loop by iterations passes over them by itself."""
    saver, count = boundaries.saver, vars(batches).setdefault("_trainmedic_fetched", 0)
    if isinstance(saver, MmengineSaver) and saver.start and count >= saver.owner.iter:
        saver.take_up()
        saver.owner.model.train()
    batches._trainmedic_fetched += 1
    return fetch(batches)


def install(module: Any) -> None:
    _part.wrap(module.Runner, "call_hook", _before_hook, _after_hook)
    position.if_resumed_from(
        (module.EpochBasedTrainLoop, "run_epoch", _run_epoch),
        (module.EpochBasedTrainLoop, "run_iter", _run_iter),
        (module.IterBasedTrainLoop.run.__globals__.get("_InfiniteDataloaderIterator"), "__next__", _next_batch),
    )
