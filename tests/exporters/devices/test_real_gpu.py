"""These run wherever a real NVIDIA GPU is present."""

import pytest
import torch

from support.harness import causes, until

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

SCRIPT = """
import argparse, os, time, torch
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=1)
parser.add_argument("--grad-accum", type=int, default=1)
args = parser.parse_args()
activations = torch.empty(int(0.6 * args.batch_size * torch.cuda.mem_get_info()[0]), dtype=torch.uint8, device="cuda")
weight = torch.nn.Parameter(torch.ones(4, device="cuda"))
optimizer = torch.optim.SGD([weight], lr=0.0)
torch.cuda.set_sync_debug_mode("error")
while not os.path.exists("go"):
    optimizer.zero_grad()
    (3 * weight).sum().backward()
    optimizer.step()
    time.sleep(0.01)
"""


def test_a_real_oom_is_cured_and_the_numbers_arrive_without_a_sync(medic):
    del medic.env["CUDA_VISIBLE_DEVICES"]
    (medic.work / "gpu.py").write_text(SCRIPT)
    job = medic.submit("python", "gpu.py", "--batch-size", "2")
    metrics = until(lambda: (found := medic.metrics()).all("rank_gpu_memory_used_bytes") and found)
    assert (metrics.get("rank_loss"), metrics.get("rank_grad_norm")) == (12, 6)
    assert metrics.get("rank_torch_allocated_bytes") > 0
    (medic.work / "go").touch()
    job = medic.finish(job)
    assert (causes(job), job["findings"]) == (["gpu_oom", "success"], [])
