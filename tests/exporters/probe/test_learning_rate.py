"""The lowered rate is the one that the update uses, wherever the script sets its own."""

import json

import pytest

from support.probed import probed
from trainmedic.exporters.protocol.orders import RunSettings
from trainmedic.exporters.protocol.records import Applied, Step
from trainmedic.exporters.protocol.runs import EVERY_RUN

SCRIPT = """
import json
from lean import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

def decay(optimizer, *_):
    optimizer.param_groups[0]["lr"] *= 0.9

def train(make=torch.optim.SGD, before=None, after=None, in_closure=None, everywhere=None):
    weight = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimizer, moves = make([weight], lr=1.0), []
    before and optimizer.register_step_pre_hook(before)
    after and optimizer.register_step_post_hook(after)
    handle = everywhere and register_optimizer_step_post_hook(everywhere)
    def closure():
        in_closure and in_closure(optimizer)
        optimizer.zero_grad()
        (weight + 0).backward()
    for _ in range(4):
        was = weight.item()
        optimizer.step(closure) if in_closure else (closure(), optimizer.step())
        moves.append(was - weight.item())
    handle and handle.remove()
    print(json.dumps(moves))

class Scheduled(torch.optim.SGD):
    def step(self):
        decay(self)
        super().step()

class OfItsOwn(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
    def step(self):
        (group,) = self.param_groups
        group["lr"] = 0.7
        group["params"][0].data -= group["lr"]
"""
BEFORE, AFTER = [0.5 * 0.9**n for n in range(1, 5)], [0.5 * 0.9**n for n in range(4)]


def lowered(folder, calls):
    records, output = probed(folder, ["python", "-c", SCRIPT + calls], runs={EVERY_RUN: RunSettings(lr_scale=0.5)})
    moves = [move for line in output.splitlines() for move in json.loads(line)]
    assert [record.lr for record in records if isinstance(record, Step)] == pytest.approx(moves)
    return moves, any(isinstance(record, Applied) for record in records)


def test_hooks_closures_and_subclasses_see_the_scripts_own_rate(tmp_path):
    ways = ("before=decay", "in_closure=decay", "Scheduled", "after=decay", "everywhere=decay")
    moves, is_confirmed = lowered(tmp_path, "\n".join(f"train({way})" for way in ways))
    assert (moves, is_confirmed) == (pytest.approx(3 * BEFORE + 2 * AFTER), True)


def test_a_rate_that_the_optimizer_sets_itself_is_reported_as_it_is_and_never_confirmed(tmp_path):
    assert lowered(tmp_path, "train(OfItsOwn)") == (pytest.approx([0.7] * 4), False)
