"""Training without torch.optim, and a GAN: unusual.py NAME [--lr X] [--resume FILE]. It writes down its own numbers."""

import argparse
import json
import os
import sys
from pathlib import Path

from lean import torch

parser = argparse.ArgumentParser()
parser.add_argument("name")
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--critics", type=int, default=1)
for option in ("--resume-g", "--resume-d") if "gan" in sys.argv else ("--resume",):
    parser.add_argument(option)
args = parser.parse_args()
torch.manual_seed(0)
truths = []


def norm(model):
    return torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item()


def batch(step, rows=16):
    return torch.randn(rows, 8, generator=torch.Generator().manual_seed(step))


def after(step):
    if step == 25 and os.path.exists("kill"):
        os.remove("kill")
        os.kill(os.getpid(), 9)


def by_hand():
    is_through_data = args.name == "through_data"
    model, start = torch.nn.Linear(8, 1), 0
    if args.resume:
        state = torch.load(args.resume)
        model.load_state_dict(state["model"])
        start = state["step"]
    for step in range(start + 1, args.steps + 1):
        model.zero_grad()
        losses = [(model(half) - half.sum(1, keepdim=True)).pow(2).mean() / 2 for half in batch(step).chunk(2)]
        for loss in losses:
            loss.backward()
        truths.append({"loss": sum(loss.item() for loss in losses), "grad_norm": norm(model)})
        if is_through_data:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for p in model.parameters():
            with torch.no_grad():
                (p.data if is_through_data else p).sub_(args.lr * p.grad)
        if step % 10 == 0:
            torch.save({"model": model.state_dict(), "step": step}, "last.pt")
        after(step)
    return model


def saliency():
    model = torch.nn.Linear(8, 1)
    for step in range(args.steps):
        model(batch(step).requires_grad_()).sum().backward()
    return model


def gan():
    nets, start = {"g": torch.nn.Linear(8, 8), "d": torch.nn.Linear(8, 1)}, 0
    opt_g = torch.optim.Adam(nets["g"].parameters(), 0.01)
    opt_d = torch.optim.Adam(nets["d"].parameters(), 0.02)
    optimizers, softplus = {"g": opt_g, "d": opt_d}, torch.nn.functional.softplus
    for name, path in (("g", args.resume_g), ("d", args.resume_d)) if args.resume_g else ():
        state = torch.load(path)
        nets[name].load_state_dict(state["model"])
        optimizers[name].load_state_dict(state["optimizer"])
        start = state["step"]
    for step in range(start + 1, args.steps + 1):
        fake, truth = nets["g"](batch(step)), {}
        for name in "dg" if step % args.critics == 0 else "d":
            real = softplus(-nets["d"](batch(-step) + 2)).mean()
            loss = (
                real + softplus(nets["d"](fake.detach())).mean() if name == "d" else softplus(-nets["d"](fake)).mean()
            )
            optimizers[name].zero_grad()
            loss.backward()
            truth[f"opt_{name}"] = {"loss": loss.item(), "grad_norm": norm(nets[name])}
            optimizers[name].step()
        truths.append(truth)
        for name in "gd" if step % 10 == 0 else "":
            state = {"model": nets[name].state_dict(), "optimizer": optimizers[name].state_dict(), "step": step}
            torch.save(state, f"net{name.upper()}_{step}.pth")
        after(step)
    return nets["g"]


jobs = {"in_place": by_hand, "through_data": by_hand, "saliency": saliency, "gan": gan}
weights = jobs[args.name]().weight.flatten().tolist()
Path("result.json").write_text(json.dumps({"truths": truths, "weights": weights}))
