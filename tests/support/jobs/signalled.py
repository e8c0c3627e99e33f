"""A loop that saves when it gets SIGUSR1, with a collective in its save. It trains until the file `go` exists."""

import argparse
import os
import signal
import time
from pathlib import Path

from lean import torch

parser = argparse.ArgumentParser()
parser.add_argument("--resume")
parser.add_argument("--leaves", action="store_true")
args, dist, asked = parser.parse_args(), torch.distributed, []
signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))
dist.init_process_group("gloo") if "RANK" in os.environ else None
torch.manual_seed(0)
net, step, is_group = torch.nn.Linear(4, 1), 0, dist.is_initialized()
optimizer = torch.optim.Adam(net.parameters())
if args.resume:
    state = torch.load(args.resume)
    net.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    step = state["step"]
model = torch.nn.parallel.DistributedDataParallel(net) if is_group else net
while True:
    optimizer.zero_grad()
    (model(torch.ones(4)) - 3).pow(2).sum().backward()
    optimizer.step()
    step += 1
    if asked:
        asked.clear()
        dist.all_reduce(highest := torch.tensor(step), dist.ReduceOp.MAX) if is_group else None
        assert not is_group or highest == step
        if not is_group or not dist.get_rank():
            torch.save({"model": net.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, f"step{step}.pt")
        if args.leaves:
            break
    is_done = torch.tensor(float(Path("go").exists()))
    dist.all_reduce(is_done) if is_group else None
    if is_done:
        break
    time.sleep(0.05)
dist.destroy_process_group() if is_group else None
