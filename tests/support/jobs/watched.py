"""Data-parallel training with things quietly wrong, or with a hang: watched.py RANKS FLAW...

Without a launcher it forks its ranks itself, after the imports. It knows nothing of trainmedic.
"""

import contextlib
import ctypes
import os
import socket
import sys
import time
from pathlib import Path

from lean import torch

world, flaws = int(sys.argv[1]), sys.argv[2:]
dist, data = torch.distributed, torch.utils.data
if "RANK" not in os.environ:
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]), WORLD_SIZE=str(world))
    started = range(1, world - ("missing" in flaws))
    os.environ["RANK"] = str(next((number for number in started if not os.fork()), 0))
rank = int(os.environ["RANK"])
name = "-".join(flaws)
Path(f"{name}.pid{rank}").write_text(str(os.getpid()))
is_odd, is_first_try = rank == 1, not Path(f"{name}.tried").exists()
if "no-ptrace" in flaws:
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE


def wait_for_go():
    while not os.path.exists("go"):
        time.sleep(0.2)


class Rows(data.TensorDataset):
    def __getitem__(self, index):
        if is_odd and "slow-data" in flaws:
            time.sleep(0.02)
        if is_odd and "worker" in flaws and index > 100:
            time.sleep(3600)  # in a worker
        return super().__getitem__(index)


dist.init_process_group("gloo")
torch.manual_seed(0)
inputs = torch.randn(20 * 8 * world, 8)
rows = Rows(inputs, inputs @ torch.randn(8, 1) + 0.3 * torch.randn(len(inputs), 1))
if "uneven" in flaws:
    rows = data.Subset(rows, range(rank * 160, rank * 160 + (152 if is_odd else 160)))
sampler = None if {"same-data", "uneven"} & set(flaws) else data.DistributedSampler(rows, shuffle="worker" not in flaws)
loader = data.DataLoader(rows, 8, sampler=sampler, num_workers=int("worker" in flaws))
net = torch.nn.Linear(8, 1)
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if is_odd and "outlier" in flaws:
    net.weight.register_hook(lambda gradient: gradient * 100 if step > 25 else gradient)
if "sockets" in flaws:
    print("node:1:1 [0] NCCL INFO NET/IB : No device found.\nnode:1:1 [0] NCCL INFO Using network Socket")
step, leaked = 0, []
for epoch in range(10**6 if "endless" in flaws else 3):
    if sampler and "no-set-epoch" not in flaws:
        sampler.set_epoch(epoch)
    for x, y in loader:
        step += 1
        if step == 15 and is_first_try:
            Path(f"{name}.held{rank}").touch()
            if is_odd and "hang" in flaws:
                Path(f"{name}.tried").touch()
                time.sleep(3600)  # the culprit
            if is_odd and "gil" in flaws:
                ctypes.PyDLL(None).sleep(3600)  # holding the GIL
            if "hold" in flaws:
                wait_for_go()
            if rank == 0 and "evaluate" in flaws:
                for _ in data.DataLoader(range(10**6)):
                    time.sleep(0.2)
                    if os.path.exists("go"):
                        break
        time.sleep(0.2 if "endless" in flaws else 0.15 * (is_odd and "slow" in flaws))
        if is_odd and "leak" in flaws:
            leaked.append(os.open(os.devnull, os.O_RDONLY))
        if "fill" in flaws and step % 5 == 0 and rank == 0:
            torch.save({"model": torch.zeros(1 << 16), "optimizer": optimizer.state_dict()}, f"small/{step}.pt")
        optimizer.zero_grad()
        (model if "drift" not in flaws else net)(x).sub(y).pow(2).mean().backward()
        optimizer.step()
    if "uneven" in flaws:
        dist.barrier(dist.new_group() if "own-group" in flaws else None)
dist.barrier()
time.sleep(0.3)  # as in train.py
with contextlib.suppress(ChildProcessError):
    while rank == 0:
        os.wait()
