"""The training loop's losses, optimizer steps and the loss scaler become one record a step."""

from __future__ import annotations

import _thread
import functools
import math
import sys
import time
import traceback
import weakref
from typing import Any, Callable, Sequence

from ...protocol.records import OptimizerBuilt, Step
from ..channel import channel
from ..health.stability import Health
from ..patching import FAILED, Call, Part
from ..process import identity
from ..runs.tracker import Run, is_sharded, runs
from ..tensors import capture, graphs
from ..tensors.optimizers import groups_of, parameters_of
from ..tensors.readback import Numbers, Readback, snapshot
from . import devices, gradients, replicas, waits
from .bad_batches import BadBatches
from .data_position import data_position
from .learning_rate import learning_rate
from .loss_scale import Scaling
from .manual_updates import manual_updates
from .own_losses import OwnLosses
from .rush import Rush
from .step_numbers import OVERFLOW, StepNumbers


class Steps:
    """A step is a round in which each optimizer steps once, or is skipped by the loss scaler."""

    def __init__(self) -> None:
        self.part = Part("steps")
        self.gradients = gradients.Gradients()
        self.waits, self.replicas, self.scaling = waits.Waits(), replicas.Replicas(), Scaling()
        self.thread: int | None = None  # the one that steps
        self.run: Run | None = None
        self.health = Health()
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.step = 0
        self.finished = 0  # the newest step whose update is complete
        self.updates = 0  # that have been begun, in any run
        self.is_updating = False  # the weights are neither one step's nor the next one's
        self.seconds: float | None = None  # of the last step
        self.loaded_step: int | None = None  # of a checkpoint of this job's that the script has read by itself
        self.has_stepped = False
        self.before_first_step: list[Callable[[], None]] = []
        self.before_update: list[Callable[[], None]] = []
        self.on_graph: list[Callable[[Any, bool], None]] = []  # with a loss, and whether a scaler has scaled it
        self.before_gradients_apply: list[Callable[[list[Any]], None]] = []
        self.on_loss: list[Callable[[Any], None]] = []
        self.after_backward: list[Callable[[], None]] = []
        self.before_round: list[Callable[[], None]] = []  # of the optimizers, once the run is known
        self.after_step: list[Callable[[], None]] = []
        self.data_seconds = 0.0
        self.framework_steps = False  # DeepSpeed or Megatron is stepping, and the optimizer sees only flat shards
        self.submitted = Step()  # the newest step, whose numbers `readback` fills in
        self.readback = Readback()
        self._device = devices.DeviceMemory()
        self._losses: list[Any] = []
        self._values: list[tuple[str, Any]] = []
        self._record = Step()  # of the step in progress
        self._round: dict[int, None] = {}  # the optimizers that have stepped, in order
        self._own_losses = OwnLosses()
        self._key = self._mark = 0  # of the optimizer that steps, and where its values begin
        self._round_size, self._reported = 1, False
        self._in_step = self._loss_is_noted = self._measured = self._has_loss = False
        self._unhook: Callable[[], None] | None = None
        self._is_measured_in_full = False
        self._ended: float | None = None
        self._bad_batches: BadBatches | None = None
        self._parameter: Any = None  # held only in a job of several ranks, and only within a step
        self._stepping: Any = None  # the optimizer's first parameter, only within its step
        self._has_peers = False
        self._numbers = StepNumbers()
        self._rush = Rush()

    @property
    def is_between_steps(self) -> bool:
        return self.has_stepped and not (self.is_updating or self._losses)

    def begin_update(self) -> None:
        self.updates, self.is_updating = self.updates + 1, True

    def measure_in_full(self, is_wanted: bool) -> None:
        """The next steps each get their gradient norm, whatever that costs."""
        self._is_measured_in_full, self._rush.left = is_wanted, 0

    # Losses

    def before_backward(self, call: Call) -> None:
        if self._loss_is_noted or (self._in_step and self._measured):
            return  # activation checkpointing's inner pass, or a line search
        loss = call.get(0, "tensors")
        if self._rush.left and self._note_loss_briefly(call, loss):
            return
        if call.get(1, "grad_tensors") is not None or not hasattr(loss, "numel") or loss.numel() != 1:
            return
        if graph := capture.graph:
            graph.losses.append(graph.unscaled.pop(id(loss), loss).detach())
            return
        if manual_updates.part.on:
            self._before_manual_backward(loss)
        for action in self.on_graph:
            action(loss, bool(self.scaling.scaled))
        self.note_loss(call, self.scaling.true_value(loss))
        if self.step % 10 == 1:
            self.health.loss.is_cross_entropy = graphs.is_cross_entropy(loss)
        self._unhook = self.gradients.watch_backward(self._all_parameters, self.scaling.scale)

    def _note_loss_briefly(self, call: Call, loss: Any) -> bool:
        is_plain = type(loss) is sys.modules["torch"].Tensor and getattr(loss, "is_cpu", False) and not loss.ndim
        is_first = not (self._losses or self.scaling.scaled) and call.get(1, "grad_tensors") is None
        if is_plain and is_first and abs(value := loss.item()) <= self._rush.ceiling:
            self._losses.append(value)
            data_position.on_backward()
            return True
        self._rush.left = 0
        return False

    def _before_manual_backward(self, loss: Any) -> None:
        self.end_manual_step()
        for action in self.before_update:
            action()
        manual_updates.part.run(manual_updates.before_backward, loss)

    def end_manual_step(self) -> None:
        """Call it wherever the script may have updated its weights by hand since the last backward pass."""
        if optimizer := manual_updates.part.run(manual_updates.finished_update):
            self.begin_step(optimizer)
            self.end_step(skipped=False)

    def note_loss(self, call: Call, loss: Any) -> None:
        """`call` is its backward pass."""
        self._loss_is_noted, call.undo = True, self._leave_backward
        self.waits.before_backward()
        self._add_loss(loss)

    @property
    def loss_count(self) -> int:
        return len(capture.graph.losses if capture.graph else self._losses)

    def give_losses(self, losses: Sequence[Any], factor: float = 1.0, since: int | None = None) -> None:
        """A framework's own, in place of those that its backward passes have shown `since` that count."""
        self._rush.left = 0
        if since is not None:
            del (capture.graph.losses if capture.graph else self._losses)[since:]
        if not capture.graph:
            for value in map(snapshot, losses):
                self._add_loss(None if value is None else value * factor)
        elif factor == 1:
            capture.graph.losses += [loss.detach() for loss in losses]

    def _add_loss(self, loss: Any) -> None:
        if loss is not None and len(self._losses) < 65536:
            self._losses.append(loss)
        bad = isinstance(loss, float) and not math.isfinite(loss)
        is_forced = bad or self.health.is_bad or self._is_measured_in_full
        self.gradients.begin(self.step + (self._reported or not self._round), is_forced, self.health.calm)
        self.gradients.discard()
        self._has_loss = True
        data_position.on_backward()
        for action in self.on_loss:
            action(loss)

    def _leave_backward(self) -> None:
        self._loss_is_noted = False
        self.waits.leave()
        if self._unhook:
            self._unhook()
            self._unhook = None
        if manual_updates.part.on and (optimizer := manual_updates.optimizer):
            self.gradients.part.run(self.gradients.after_backward, parameters_of(optimizer))
        for action in self.after_backward:
            action()

    def _all_parameters(self) -> list[Any]:
        return list({id(p): p for optimizer in self.optimizers for p in parameters_of(optimizer)}.values())

    def drop_losses(self, _: Call | None = None) -> None:
        """Gradients are being thrown away without a step, as scripts do when they meet a NaN."""
        if graph := capture.graph:
            graph.keeps_gradients = graph.keeps_gradients and not graph.optimizers
            return
        if manual_updates.part.on:
            self.end_manual_step()
        if self._losses and not (self._in_step or self.framework_steps):
            values, self._losses = [("loss", loss) for loss in self._losses], []
            self.readback.submit(values, self._report_dropped)

    def _report_dropped(self, numbers: Numbers) -> None:
        if not math.isfinite(sum(numbers["loss"])) and self.has_stepped:
            self._report(self.run, Step(self.step + 1, skipped=True), [], numbers)

    # The loss scaler

    def before_scaler_step(self, call: Call) -> None:
        call.note = self.step, len(self._round)

    def after_scaler_step(self, call: Call, result: Any) -> None:
        if result is not FAILED and call.note == (self.step, len(self._round)) and not capture.graph:
            optimizer = call.get(1, "optimizer")
            self.begin_step(optimizer)
            self.end_step(skipped=True)

    # Optimizer steps

    def before_step(self, call: Call) -> None:
        optimizer = call.args[0]
        if self._in_step or self.framework_steps:
            runs.part.run(runs.on_inner_step, optimizer)
        if self._in_step:
            return  # an optimizer that wraps another, or calls its base class
        if self._rush.left and self._begin_step_briefly(call, optimizer):
            return
        if not self._losses and _is_dummy_step(optimizer):
            return
        self._in_step, self._measured, call.undo = True, self.framework_steps, self._leave_step
        if not (self.framework_steps or capture.graph):
            self.begin_step(optimizer)
        if capture.graph:
            capture.graph.optimizers.append(weakref.ref(optimizer))
            return
        if self.framework_steps:
            self._skip_within_framework(optimizer)
            return
        call.note = True
        closure = call.get(1, "closure")
        if callable(closure) and not self._losses:
            call.set(1, "closure", functools.partial(self._run_closure, closure, optimizer))
        else:
            self.measure(optimizer)

    def begin_framework_step(self, call: Call, optimizer: Any) -> None:
        """The optimizer's own steps within `call` are parts of this one."""
        self.framework_steps, call.undo = True, lambda: setattr(self, "framework_steps", False)
        self.begin_step(optimizer)

    def end_framework_step(self, has_overflowed: bool, scale: Any) -> None:
        if has_overflowed and scale is None:
            self._values.append((OVERFLOW, 1.0))
        self.end_step(has_overflowed, scale)

    def _skip_within_framework(self, optimizer: Any) -> None:
        batches = self._bad_batches
        if batches and batches.is_sharded and batches.skips(self.step, parameters_of(optimizer), self._losses):
            self._record.skipped = True

    def _begin_step_briefly(self, call: Call, optimizer: Any) -> bool:
        parameters, has_closure = optimizer.param_groups[0]["params"], len(call.args) > 1 or call.kwargs
        if self._losses and parameters and id(parameters[0]) == self._key and not has_closure:
            for action in self.before_update:
                action()
            runs.part.run(runs.before_step, optimizer, parameters[0])
            if runs.current is self.run and not self.gradients.are_clipped:
                self._stepping, self.step = parameters[0], self.step + 1
                self._in_step, self._measured, call.undo, call.note = True, True, self._leave_step, self._rush
                self.begin_update()
                return True
        self._rush.left = 0
        return False

    def _end_step_briefly(self, run: Run) -> None:
        runs.part.run(runs.after_step, self._stepping)
        now = time.perf_counter()
        self.seconds, self._ended, self.data_seconds = now - (self._ended or now), now, 0.0
        self._stepping, self.finished, self.is_updating = None, self.step, False
        self._rush.after_brief_step(run, self.step, self._losses.pop(), self.seconds)
        for action in self.after_step:
            action()

    def _leave_step(self) -> None:
        self._in_step = False
        if self._bad_batches and self.framework_steps:
            self._bad_batches.after_step()

    def _run_closure(self, closure: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        result = closure(*args, **kwargs)
        if not self._measured:
            self.part.run(self._note_rate, groups_of(optimizer)[0].get("lr"))  # the closure may have set it
            self.part.run(self.measure, optimizer)
        return result

    def _note_rate(self, rate: Any) -> None:
        """In place of the one that the optimizer had when its step began."""
        if (rate := snapshot(rate)) is not None:
            self._values[self._mark :] = [
                ("lr", rate),
                *(each for each in self._values[self._mark :] if each[0] != "lr"),
            ]

    def after_optimizer_step(self, call: Call, result: Any) -> None:
        if call.note is self._rush and result is not FAILED and self.run:
            self._end_step_briefly(self.run)
        elif call.note and result is not FAILED:
            self.end_step(skipped=False)

    def begin_step(self, optimizer: Any) -> None:
        groups = groups_of(optimizer)
        parameters = groups[0]["params"] or parameters_of(optimizer) or [None]
        key = id(parameters[0])  # not the optimizer's: one built anew for the same model starts a new round
        if not self.has_stepped:
            identity.announce()
        for action in self.before_update:
            action()
        self._stepping = parameters[0]
        runs.part.run(runs.before_step, optimizer, parameters[0])
        if runs.current is not self.run or not self.has_stepped:
            self._enter_run(optimizer, parameters[0])
        if key in self._round or not self._round:
            if self._round and not self._reported:
                self._submit()
            self._round_size, self._round, self._reported = len(self._round) or 1, {}, False
            self.step += 1
            for action in self.before_round:
                action()
            if self._has_peers and parameters[0] is not None:
                self._parameter = parameters[0]
                if not self.framework_steps:
                    sample = self.replicas.part.run(self.replicas.weights, optimizer, self.step, self.seconds)
                    self._values += sample or ()
        self._round[key], self._key, self._mark = None, key, len(self._values)
        rate = snapshot(groups[0].get("lr"))
        if rate is not None:
            self._values.append(("lr", rate * learning_rate.scale))
        self._device.note(parameters[0], self._record)

    def _enter_run(self, optimizer: Any, parameter: Any) -> None:
        if self._round and not self._reported:
            self._submit()
        if self.run:
            self.run.step = self.step
            if runs.current and not runs.current.steps_taken:
                self.gradients.forget_names()
        run = self.run = runs.current
        self._round, self._round_size, self._own_losses = {}, 1, OwnLosses()
        if run:
            self.step, self.health, learning_rate.scale = run.step, run.health, run.lr_scale
            self._bad_batches = BadBatches(run.settings, is_sharded(optimizer)) if run.settings.bad_steps else None
        self.step, self.loaded_step = self.step or self.loaded_step or 0, None
        if not self.step and parameter is not None:
            count = optimizer.state.get(parameter, {}).get("step", 0)  # Adam remembers it across a resume
            if isinstance(count, (int, float)) or count.device.type == "cpu":
                self.step = int(count)
        if not self.has_stepped:
            self.has_stepped, self.thread, self._has_peers = True, _thread.get_ident(), identity.world_size() > 1
            if run and run.seen.lr is not None:
                channel.send(OptimizerBuilt(run.seen.lr))
            for action in self.before_first_step:
                action()

    def measure(self, optimizer: Any) -> None:
        self._measured = True
        parameters = parameters_of(optimizer)
        self.gradients.part.run(self.gradients.before_step, parameters, self.scaling.scale_in(parameters))
        if self.scaling.scale is None and not manual_updates.part.on:  # a loss scaler skips by itself
            if self._bad_batches and self._bad_batches.skips(self.step, parameters, self._losses):
                self._record.skipped = True
            for action in self.before_gradients_apply:
                action(parameters)
        self.begin_update()
        # A fused optimizer skips by itself.
        found_inf = None if self.scaling.scale is None else snapshot(getattr(optimizer, "found_inf", None))
        if found_inf is not None:
            self._values.append(("found_inf", found_inf))

    def end_step(self, skipped: bool, scale: Any = None) -> None:
        runs.part.run(runs.after_step, self._stepping)
        self._stepping = None
        if learning_rate.scale != 1.0:
            self._note_rate(learning_rate.take_used())
        if self._bad_batches:
            self._bad_batches.after_step()
        if self._own_losses.is_on or (self._losses and len(self._round) > 1):
            self._split_off()
        self.gradients.end_optimizer()
        scale = self.scaling.scale if scale is None else scale
        if scale is not None:
            self._values.append(("loss_scale", scale))
        if skipped:
            self._record.skipped = True
        self._values += [("loss", loss) for loss in self._losses]
        self._losses = []
        if self._reported:  # an optimizer that was not in the last round: its numbers alone would mislead
            self._values, self._record, self.is_updating = [], Step(), False
            self.gradients.finish(None)
        elif len(self._round) >= self._round_size:
            self._submit()

    def _split_off(self) -> None:
        """The numbers of the optimizer that has just stepped are reported under its name."""
        own, name = self._own_losses, runs.part.run(runs.name_of_stepping) or ""
        if not own.is_on:
            own.begin(next(iter(self._round)))
        own.on_step(self._key, name)
        self.health.loss.is_judged, self.health.oscillates = False, own.takes_turns
        values = [*self._values[self._mark :], *self.gradients.take(), *(("loss", loss) for loss in self._losses)]
        self._values[self._mark :], self._losses = [each for each in values if each[0] == "found_inf"], []
        self.readback.submit(values, functools.partial(own.add, name))

    def _submit(self) -> None:
        now, record = time.perf_counter(), self._record
        record.step = self.finished = self.step
        self.submitted = record
        self.is_updating = False
        seconds = self.seconds = None if self._ended is None else now - self._ended
        if seconds:
            record.seconds = seconds
            if self.data_seconds:
                record.data_seconds = self.data_seconds
        if self._parameter is not None:
            self.waits.part.run(self.waits.end_step, self._parameter, seconds or 0.0, record)
            self._parameter = None
        values, layers = self.gradients.finish(seconds)
        values += self._values
        self._values, self._record, self._reported = [], Step(), True
        self._ended, self.data_seconds, self.scaling.scale = now, 0.0, None
        self.readback.submit(values, functools.partial(self._report, self.run, record, layers))
        if not self._has_loss:  # as on a pipeline's first stages, where nothing else begins the next step
            self.gradients.begin(self.step + 1, self.health.is_bad, self.health.calm)
        self._has_loss = False
        for action in self.after_step:
            action()

    def _report(self, run: Run | None, record: Step, layers: list[str], numbers: Numbers) -> None:
        self._numbers.fill_in(record, layers, numbers, self._own_losses, run.health if run else self.health)
        if run:
            record.run, run.last = run.id, record
        channel.send(record)
        is_special = self._is_measured_in_full or self._has_peers or self._bad_batches or manual_updates.part.on
        is_alone = len(self._round) == self._round_size == 1 and not (self._own_losses.is_on or self.framework_steps)
        is_plain = is_alone and learning_rate.scale == 1.0 and record.loss_scale is None and not is_special
        self._rush.after_full_step(record, is_plain and run is not None and record.step == self.step)

    def flush(self) -> None:
        """Report whatever has reached the host, without waiting for the rest."""
        if _thread.get_ident() == self.thread:
            self.readback.poll()

    def flush_at_exit(self) -> None:
        self.readback.drain()


def _is_dummy_step(optimizer: Any) -> bool:
    """torch.distributed.checkpoint and torchtitan take one at rate 0, so that there is a state to load into."""
    rate = groups_of(optimizer)[0].get("lr")
    if isinstance(rate, float) and rate:
        return False
    return any(each.f_code.co_name.endswith("init_optim_state") for each, _ in traceback.walk_stack(sys._getframe()))


steps = Steps()
