"""The probe beside the libraries that split a model, and what it keeps of their checkpoints."""

import json
import math
import os
import subprocess
import sys
import tempfile

import pytest

from support.harness import JOBS, ROOT, TORCHRUN
from support.probed import probed
from trainmedic.exporters.protocol.orders import RunSettings
from trainmedic.exporters.protocol.records import BatchSkipped, Hello, ProbeFault, Saved, Step
from trainmedic.exporters.protocol.runs import EVERY_RUN

pytestmark = pytest.mark.slow


def of_kind(records, kind, rank=0):
    assert not [record for record in records if isinstance(record, ProbeFault) or getattr(record, "is_trial", False)]
    return [record for record in records if isinstance(record, kind) and record.rank == rank]


@pytest.mark.exhaustive
def test_megatrons_own_numbers_with_a_lowered_rate_and_a_skipped_update(tmp_path):
    command = [*TORCHRUN, ROOT / "benchmarks/on_cpu/megatron_gpt.py", "pipeline"]
    records, _ = probed(tmp_path, command, runs={EVERY_RUN: RunSettings(lr_scale=0.5, bad_steps=[7])})
    for rank in (0, 1):
        truths = json.loads((tmp_path / f"result{rank}.json").read_text())["truths"]
        truths[6]["grad_norm"] = None
        found = [{"loss": step.loss, "grad_norm": step.grad_norm} for step in of_kind(records, Step, rank)]
        assert found == [pytest.approx(truth) for truth in truths]
        assert {step.lr for step in of_kind(records, Step, rank)} == {5e-4}
        assert [record.step for record in of_kind(records, BatchSkipped, rank)] == [7]


SAVES = """
import pathlib, shutil, time, types, torch, torch.distributed.checkpoint as dcp
torch.distributed.init_process_group("gloo")
rank, model, room = torch.distributed.get_rank(), torch.nn.Linear(500, 500), None
shutil.disk_usage = lambda _: types.SimpleNamespace(free=(256 << 20) + room)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for step in range(1, 7):
    for _ in range(2):
        model(torch.ones(500)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    room = 9_000_000 if step < 6 else 500_000  # a save takes 1 MB
    dcp.save(model.state_dict(), checkpoint_id="last")
    if not rank:
        links = list(pathlib.Path().glob(".trainmedic-kept-*/attempt*"))
        print(sum(link.stat().st_size for link in links) // 1_000_000)
time.sleep(0.3)  # as in train.py
"""


@pytest.mark.exhaustive
def test_links_to_a_distributed_checkpoint_go_when_the_next_one_would_not_fit_and_no_sooner(tmp_path):
    """The script overwrites its one folder of three files, which is on another disk than the home."""
    (tmp_path / "job.py").write_text(SAVES)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        output = probed(
            tmp_path, [*TORCHRUN, "job.py"], keep=f"{home}/kept", rescue_file=f"{home}/rescue.pt", cwd=str(tmp_path)
        )[1]
    with_room, without = output.splitlines()[-2:]
    assert (2 <= int(with_room) <= 5, without) == (True, "1")  # megabytes, the newest save among them


def test_the_helper_of_an_asynchronous_save_is_no_rank_and_its_files_are_those_of_their_step(tmp_path):
    records, _ = probed(tmp_path, [*TORCHRUN, JOBS / "sharded.py", "helper", "slow", "--steps", "20"])
    assert [len(of_kind(records, Hello, rank)) for rank in (0, 1)] == [1, 1]
    saves = [(os.path.basename(each.unit), each.step) for each in of_kind(records, Saved) if each.weights]
    assert saves == [("step-10", 10), ("step-20", 20)]


def test_zero_hides_no_nan_norm_whether_it_skips_the_update_or_not(tmp_path):
    (tmp_path / "job.py").write_text(ZERO)
    records, _ = probed(tmp_path, [*TORCHRUN[:-1], "1", "job.py"], {"DS_ACCELERATOR": "cpu"})
    found = [(math.isnan(step.grad_norm), step.bad, step.skipped) for step in of_kind(records, Step)]
    assert found == [(False, 0, False), (True, 1, True), (True, 2, False)]


ZERO = """
import sys, time, deepspeed, torch
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
model = torch.nn.Linear(8, 1)
config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 2}, "bf16": {"enabled": True}}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters()), config=config)
for factor, checks in ((1.0, True), (float("nan"), True), (float("nan"), False)):
    engine.optimizer.check_grad_overflow = checks
    model.weight.register_hook(lambda gradient: gradient * factor)
    engine.backward(engine(torch.ones(1, 8).bfloat16()).mean())
    engine.step()
time.sleep(0.3)  # as in train.py
"""

WITHOUT_BACKWARD = """
import torch
weights = [torch.nn.Parameter(torch.ones(100_000)) for _ in range(40)]
optimizer = torch.optim.SGD(weights, lr=0.0)
for weight in weights:
    weight.grad = torch.ones_like(weight)
for _ in range(64):
    optimizer.step()
"""


def test_a_rank_that_sees_no_backward_pass_still_only_samples_a_large_norm(tmp_path):
    records, _ = probed(tmp_path, [sys.executable, "-c", WITHOUT_BACKWARD])
    assert 0 < sum(step.grad_norm is not None for step in of_kind(records, Step)) < 32


def test_a_container_of_optimizers_is_one_run_and_its_rate_can_be_lowered(tmp_path):
    script = "import loops; loops.container(); print(loops.truths[-1]['loss'])"
    lowered = {EVERY_RUN: RunSettings(lr_scale=0.5)}
    records, loss = probed(tmp_path, [sys.executable, "-c", script], runs=lowered)
    halved = script.replace("; ", "; loops.sgd.keywords['lr'] = 0.025; ", 1)
    assert loss == subprocess.check_output([sys.executable, "-c", halved], cwd=JOBS, text=True)
    assert {step.lr for step in of_kind(records, Step)} == {0.025}


def test_torch_load_is_seen_after_torch_npu_has_replaced_it(tmp_path):
    (tmp_path / "torch_npu.py").write_text("import torch\ntorch.load = torch.serialization.load\nnpu = None")
    torch_script = (
        "import torch, torch_npu\n"
        "optimizer = torch.optim.SGD([weight := torch.nn.Parameter(torch.ones(2))], lr=0.1)\n"
        "torch.save({'weight': weight, 'optimizer': optimizer.state_dict()}, 'start.pt'), torch.load('start.pt')\n"
        "weight.sum().backward(), optimizer.step()"
    )
    records, _ = probed(tmp_path, [sys.executable, "-c", torch_script])
    assert [(os.path.basename(each.path), each.kind) for each in of_kind(records, Saved)] == [("start.pt", "inherited")]
