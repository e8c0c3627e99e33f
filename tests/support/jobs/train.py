"""An ordinary, silent training script that can be made to fail. It knows nothing of trainmedic.

It fits a line by SGD with a warm-up, which is stable below a learning rate of about 0.9.
"""

import argparse
import ctypes
import datetime
import gc
import glob
import hashlib
import json
import os
import pickle
import shutil
import signal
import sys
import time
from pathlib import Path

sys.path.append(os.path.dirname(os.path.abspath(__file__)))  # for python -I
from lean import torch

dist = torch.distributed

parser = argparse.ArgumentParser()
add = parser.add_argument
add("--lr", type=float, default=0.05)
add("--steps", type=int, default=60)
add("--batch-size", type=int, default=256)
add("--grad-accum", type=int, default=1)
add("--config")
add("--workers", type=int, default=0)
add(
    "--save", default="numbered", choices=["no", "numbered", "in-place", "file", "rename", "rotate", "folder", "pickle"]
)
add("--resume")
add("--auto-resume", action="store_true")
add("--ignore-resume", action="store_true")
add("--on-nan", default="go-on", choices=["go-on", "vanish", "exit", "kill"])
add("--fault", default="", help="KIND:STEP:TIMES, on the last rank")
add("--hold", type=int, help="wait after this step until the file `go` exists")
add("--pace", type=float, default=0)
add("--timeout", type=float, default=120)
add("--token")
add("--abort-at-exit", type=int, help="this rank dies as it does when Gloo's thread is late")
args = parser.parse_args()
if args.config:
    vars(args).update(json.loads(Path(args.config).read_text()))

rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
if world > 1:
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    hurried = dist.new_group(timeout=datetime.timedelta(seconds=args.timeout))
if rank == args.abort_at_exit:
    ctypes.pythonapi.Py_AtExit(ctypes.CDLL("libstdc++.so.6")._ZSt9terminatev)  # std::terminate
torch.manual_seed(0)
truth, net = torch.randn(8, 1), torch.nn.Linear(8, 1)
model = torch.nn.parallel.DistributedDataParallel(net) if world > 1 else net
optimizer = torch.optim.SGD(model.parameters(), lr=args.lr)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / 100))
parts = {"model": net, "optimizer": optimizer, "scheduler": scheduler}


def save(step):
    state = {"step": step, **{name: part.state_dict() for name, part in parts.items()}}
    os.makedirs("ckpt", exist_ok=True)
    if args.save in ("numbered", "rotate"):
        torch.save(state, f"ckpt/step{step:04d}.pt")
        for name in sorted(os.listdir("ckpt"))[: -2 if args.save == "rotate" else 0]:
            os.remove(f"ckpt/{name}")
    elif args.save == "in-place":
        torch.save(state, "ckpt/last.pt")
    elif args.save == "rename":
        torch.save(state, "ckpt/tmp")
        os.replace("ckpt/tmp", "ckpt/last.pt")
    elif args.save in ("file", "pickle"):
        with open("ckpt/last.pt" if args.save == "file" else "ckpt/state.pkl", "wb") as file:
            (torch.save if args.save == "file" else pickle.dump)(state, file)
    elif args.save == "folder":
        os.makedirs(f"ckpt/{step:04d}")
        torch.save(state.pop("model"), f"ckpt/{step:04d}/model.pt")
        torch.save(state, f"ckpt/{step:04d}/optimizer.pt")
        for name in sorted(os.listdir("ckpt"))[:-2]:
            shutil.rmtree(f"ckpt/{name}")


def load(path):
    if os.path.isdir(path):
        state = {"model": torch.load(f"{path}/model.pt"), **torch.load(f"{path}/optimizer.pt")}
    else:
        state = pickle.loads(Path(path).read_bytes()) if path.endswith(".pkl") else torch.load(path)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    return state["step"]


def fail(kind):
    if kind == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif kind == "exit":
        sys.exit(3)
    elif kind == "error":
        raise KeyError("CUDA out of memory")
    elif kind == "host-oom":
        torch.empty(1 << 60, dtype=torch.uint8)
    elif kind == "gpu-oom":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    elif kind == "nccl":
        raise dist.DistBackendError("NCCL error in: NCCLUtils.hpp:275, unhandled system error, NCCL version 2.20.5")
    elif kind == "ecc":
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    elif kind == "stall":
        time.sleep(3600)
    elif kind == "leave":
        sys.exit(0)


newest = max(glob.glob("ckpt/*"), default=None) if args.auto_resume else args.resume
start = load(newest) if newest and not args.ignore_resume else 0
kind, fault_step, times = args.fault.split(":") if args.fault else ("", -1, 0)
batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=args.workers))
report = {"start": start, "batch": args.batch_size, "accum": args.grad_accum, "workers": batches._num_workers}
for step in range(start + 1, args.steps + 1):
    next(batches)
    fired = Path("fired")
    is_due = (
        step == int(fault_step) and rank == world - 1 and len(fired.read_text() if fired.exists() else "") < int(times)
    )
    if is_due:
        with fired.open("a") as file:
            file.write("x")
        fail(kind)
    if kind == "stall" and world > 1 and step == int(fault_step):
        dist.barrier(hurried)
    optimizer.zero_grad()
    data = torch.Generator().manual_seed(step * world + rank)
    inputs = torch.randn(args.batch_size * args.grad_accum, 8, generator=data)
    targets = inputs @ truth + 0.1 * torch.randn(len(inputs), 1, generator=data)
    for x, y in zip(inputs.chunk(args.grad_accum), targets.chunk(args.grad_accum)):  # noqa: B905
        loss = (model(x * float("nan") if is_due and kind == "nan" else x) - y).pow(2).mean() / args.grad_accum
        if args.on_nan != "go-on" and rank == world - 1 and not torch.isfinite(loss):
            fail(args.on_nan) if args.on_nan == "kill" else (os._exit if args.on_nan == "vanish" else sys.exit)(1)
        loss.backward()
    before, gradient = net.weight.detach().clone(), net.weight.grad.clone()
    optimizer.step()
    scheduler.step()
    report.update(step=step, loss=loss.item(), applied_lr=((before - net.weight).norm() / gradient.norm()).item())
    report["grad_norm"] = torch.cat([p.grad.flatten() for p in net.parameters()]).norm().item()
    if rank == 0 and step % 10 == 0 and args.save != "no":
        save(step)
    if step == args.hold:
        Path(f"held{rank}.new").write_text(json.dumps({"pid": os.getpid(), "parent": os.getppid(), **report}))
        os.replace(f"held{rank}.new", f"held{rank}.json")
        while not os.path.exists("go"):
            time.sleep(0.02)
    time.sleep(args.pace)
if rank == 0:
    report["weights"] = hashlib.sha256(net.weight.detach().numpy().tobytes()).hexdigest()
    Path("result.json").write_text(json.dumps(report))
if world > 1:
    dist.barrier()
    dist.destroy_process_group()
gc.freeze()
