"""How one attempt differs from what the user submitted."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from trainmedic.exporters.probe.arguments import merge, substitute
from trainmedic.supervisord.recovery.ledger import Checkpoint

TORCH_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")


@dataclass(frozen=True)
class Plan:
    # Adjustments, which later attempts keep
    lr_scale: float = 1.0
    max_workers: int | None = None
    open_files: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    launcher_arguments: list[str] = field(default_factory=list)
    script_arguments: list[str] = field(default_factory=list)
    config_edits: dict[str, dict[str, float]] = field(default_factory=dict)  # file as named -> key -> value
    trainer_arguments: dict[str, float] = field(default_factory=dict)  # where they are written in the script
    batch_changed: bool = False
    cordoned: list[str] = field(default_factory=list)  # UUIDs
    gpus: list[str] = field(default_factory=list)  # UUIDs, given by the queue
    excluded: list[str] = field(default_factory=list)  # nodes with a faulty device
    script: str | None = None  # as the probe saw it, which may be inside a wrapper
    first_loss: float | None = None
    # This attempt alone
    checkpoint: Checkpoint | None = None
    resume_arguments: list[str] = field(default_factory=list)
    resume_in_framework: bool = False
    set_aside: list[str] = field(default_factory=list)
    needs_space: dict[str, int] = field(default_factory=dict)  # folder -> bytes
    by_hand: bool = False
    avoided: list[str] = field(default_factory=list)  # nodes that failed, and may be repaired

    def carried_over(self) -> Plan:
        return dataclasses.replace(
            self,
            checkpoint=None,
            resume_arguments=[],
            resume_in_framework=False,
            set_aside=[],
            needs_space={},
            by_hand=False,
            avoided=[],
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Plan:
        checkpoint = values.get("checkpoint")
        return cls(**{**values, "checkpoint": checkpoint and Checkpoint.from_json(checkpoint)})


def position_of(command: Sequence[str], names: Sequence[str]) -> int | None:
    return next((i for i, word in enumerate(command) if os.path.basename(word) in names), None)


def reaches_script(command: Sequence[str], script: str | None) -> bool:
    """Whether arguments can be added. Those after `bash -c '...'` go nowhere, unless the probe takes them in."""
    is_inline = os.path.basename(command[0]) in _SHELLS and any(re.fullmatch(r"-\w*c", word) for word in command[1:3])
    return bool(script) or not is_inline


def render(command: Sequence[str], plan: Plan, copies: dict[str, str]) -> tuple[list[str], dict[str, Any]]:
    """The command to run, and the edits that only the probe can make, inside a wrapper."""
    words, edits = list(command), {}
    for_script = [*plan.script_arguments, *plan.resume_arguments]
    script = os.path.basename(plan.script or "")
    is_wrapped = os.path.basename(words[0]) in _SHELLS or words[0].endswith(".sh")
    position = 0 if not script else None if is_wrapped else position_of(words, [script])
    if position is not None:
        words[position + 1 :] = merge(substitute(words[position + 1 :], copies), for_script)
    elif for_script or copies:
        edits[script] = {"arguments": for_script, "replace": copies, "front": False}
    if plan.launcher_arguments:
        position = position_of(words, TORCH_LAUNCHERS)
        if position is None:
            for name in TORCH_LAUNCHERS:
                edits[name] = {"arguments": plan.launcher_arguments, "replace": {}, "front": True}
        else:
            end = next((i for i in range(position + 1, len(words)) if words[i].endswith(".py")), len(words))
            words[position + 1 : end] = merge(words[position + 1 : end], plan.launcher_arguments, front=True)
    return words, edits
