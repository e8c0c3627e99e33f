"""A two-rank job for restart.py. It resumes from last.pt by itself, logs each step's time, and meets its faults."""

import argparse
import datetime
import os
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--faults", help="such as kill@30,hang@60")
parser.add_argument("--steps", type=int)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--batch-size", type=int, default=256)
parser.add_argument("--grad-accum", type=int, default=1)
args = parser.parse_args()
faults = {int(step): kind for kind, step in (fault.split("@") for fault in args.faults.split(","))}


def note(event: str) -> None:
    with open("events", "a") as file:
        print(event, time.time(), file=file)


dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
rank = dist.get_rank()
# The peers' one defence against a hang is a collective's timeout, so training gets a short one.
group = dist.new_group(timeout=datetime.timedelta(seconds=5))
torch.manual_seed(0)
net, truth = torch.nn.Linear(8, 1), torch.randn(8, 1)
optimizer, done = torch.optim.SGD(net.parameters(), lr=args.lr), 0
model = torch.nn.parallel.DistributedDataParallel(net, process_group=group)
if os.path.exists("last.pt"):
    saved = torch.load("last.pt")
    net.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]

for step in range(done + 1, args.steps + 1):
    so_far = [kind for at, kind in faults.items() if at <= step]
    if rank == 1 and faults.get(step) in ("kill", "hang") and not os.path.exists(f"fired{step}"):
        open(f"fired{step}", "w").close()
        note(faults[step])
        os.kill(os.getpid(), 9) if faults[step] == "kill" else time.sleep(3600)
    if "oom" in so_far and args.batch_size > 128:  # longer sequences from here on
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    scale = 3.9 if "diverge" in so_far else 1  # data on which the rate is too high, and half of it is not
    optimizer.zero_grad()
    for _ in range(args.grad_accum):
        inputs = scale * torch.randn(args.batch_size, 8)
        loss = (model(inputs) - inputs @ truth + 0.1 * torch.randn(args.batch_size, 1)).pow(2).mean()
        (loss / args.grad_accum).backward()
    optimizer.step()
    if rank == 0:
        note("step")
        if step % 10 == 0:
            torch.save({"model": net.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, "new.pt")
            os.replace("new.pt", "last.pt")
    time.sleep(0.1)
if rank == 0:
    note("finished" if loss < 1 else "ruined")
dist.destroy_process_group()
