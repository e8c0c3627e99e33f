"""How a rank ends, told before it is gone: the order of these records shows who failed first."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import traceback
from types import FrameType
from typing import Any, Iterable

from ...protocol.records import RankExit
from ..channel import channel
from ..checkpoints.saves import saves
from ..continuity.notes import notes
from ..patching import Part
from ..process import identity, options, phases, program
from ..runs.resume_proof import resume
from ..runs.tracker import runs
from ..saving.last_save import last_save
from ..tensors.readback import Readback, snapshot
from ..training.steps import steps

_LOSS_NAMES = ("loss", "losses", "loss_value", "loss_val", "total_loss", "train_loss", "reduced_loss")
_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate")
_OF_LAUNCHERS = ("ChildFailedError", "CalledProcessError")
_PROBE_FOLDER = os.path.dirname(os.path.dirname(__file__))
_part = Part("exit records")
_told: set[int] = set()


def install() -> None:
    _part.wrap(sys, "excepthook", lambda call: _tell(1, call.args[1], None), lambda *_: last_save.after_failure())
    _part.wrap(sys, "exit", lambda call: _on_exit(call.get(0, "status"), final=False))
    _part.wrap(os, "_exit", lambda call: _on_exit(call.get(0, "status"), final=True))
    atexit.register(_part.run, _at_exit)


def _on_exit(status: Any, final: bool) -> None:
    code = status if isinstance(status, int) else int(status is not None)
    if code or final:
        _tell(code, sys.exc_info()[1] if code else None, sys._getframe())
    if code:
        last_save.after_failure()


def _at_exit() -> None:
    error = getattr(sys, "last_value", None)  # set even where the script has replaced our excepthook
    _tell(1 if error else None, error, None)
    if error:
        last_save.after_failure()
    last_save.release_sigterm()
    if type(error).__name__ in _OF_LAUNCHERS and os.path.basename(options.target()[0]) in _LAUNCHERS:
        # Its ranks are gone and its report is printed. Unloading torch would take longer than a warm restart.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def _tell(code: int | None, error: BaseException | None, frame: FrameType | None) -> None:
    """`code` is None when the script ran off its end, or left by `raise SystemExit`."""
    if code:
        last_save.before_failure()
    program.has_failed = bool(code) or (code is None and program.has_failed)
    steps.part.run(steps.end_manual_step)
    if not program.has_failed:
        resume.before_clean_exit()
    was_to_train = identity.is_launched_rank() or resume.was_read or notes.has_batch
    if identity.is_helper() or (channel.rank is None and not (code and was_to_train)):
        return
    if code is None and os.getpid() in _told:
        return
    _told.add(os.getpid())
    identity.announce()
    saves.part.run(saves.settle)
    steps.part.run(steps.drop_losses)
    notes.at_exit(has_failed=bool(code))
    if isinstance(error, SystemExit):
        error = None
    stack = list(traceback.walk_tb(error.__traceback__)) if error else []
    if frame and not error:
        stack = list(traceback.walk_stack(frame))[::-1]
    stack = [(f, line) for f, line in stack if not f.f_code.co_filename.startswith(_PROBE_FOLDER)]
    own = [(f, line) for f, line in stack if "-packages/" not in f.f_code.co_filename] or stack
    record = RankExit(code, steps.step, uncaught=bool(error and not frame))
    if own:
        record.where = f"{own[-1][0].f_code.co_filename}:{own[-1][1]}"[-300:]
    if error:
        text = "".join(traceback.format_exception_only(type(error), error)).strip()
        record.error = text if len(text) <= 600 else f"{text[:300]}\n{text[-300:]}"
        record.phase = phases.of(stack, steps.has_stepped)
        record.while_loading = resume.is_loading(stack)
    scopes = [f.f_locals for f, _ in stack] or [vars(sys.modules["__main__"])]
    record.bad_loss = code != 0 and _holds_a_bad_loss(scopes)
    if not code and not record.bad_loss:
        saves.part.run(saves.after_last_step)
    runs.part.run(runs.end, bool(code))
    channel.send(record)


def _holds_a_bad_loss(scopes: Iterable[dict[str, Any]]) -> bool:
    """Scripts test their loss and leave before `backward`, where the probe would have seen it."""
    tensor_type, readback = sys.modules["torch"].Tensor, Readback()
    found: list[float] = []
    values: list[Any] = [scope.get(name) for scope in scopes for name in _LOSS_NAMES]
    losses = [each for each in values if isinstance(each, float) or (type(each) is tensor_type and each.numel() == 1)]
    with contextlib.suppress(RuntimeError):  # the device may be what has failed
        copies = [("loss", copy) for copy in map(snapshot, losses) if copy is not None]
        readback.submit(copies, lambda numbers: found.extend(numbers.get("loss", ())))
        readback.drain()
    return not all(map(math.isfinite, found))
