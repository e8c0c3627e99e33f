"""Short scripts that each have one habit and one mishap: mishaps.py NAME [--fold K] [--resume FILE]."""

import argparse
import json
import math
import os
import time
from pathlib import Path

from lean import torch

parser = argparse.ArgumentParser()
parser.add_argument("name")
parser.add_argument("--fold", type=int, default=0)
parser.add_argument("--resume")
args = parser.parse_args()


class Fit:
    """A regression that blows up at a rate above 0.5."""

    def __init__(self, rate=0.02, seed=0):
        torch.manual_seed(seed)
        self.x, self.model, self.step, self.extra = torch.randn(96, 6), torch.nn.Linear(6, 1), 0, {}
        self.optimizer = torch.optim.SGD(self.model.parameters(), rate)

    def loss(self):
        return torch.nn.functional.mse_loss(self.model(self.x), self.x[:, :1] - 2 * self.x[:, 1:2])

    def steps(self, last, rate=None, pause=0.0):
        while self.step < last:
            self.step += 1
            if rate:
                self.optimizer.param_groups[0]["lr"] = rate(self.step)
            self.optimizer.zero_grad()
            (loss := self.loss()).backward()
            self.optimizer.step()
            yield self.step, loss.item()
            time.sleep(pause)

    def save(self, path):
        parts = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save({**parts, "step": self.step, "extra": self.extra}, path)

    def load(self, path):
        if path and os.path.exists(path):
            saved = torch.load(path)
            self.model.load_state_dict(saved["model"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.step, self.extra = saved["step"], saved["extra"]
        return self


class Classifier(Fit):
    """Adam and clipping keep it finite at any rate."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.model = nn.Sequential(nn.Linear(12, 40), nn.LayerNorm(40), nn.Tanh(), nn.Linear(40, 12))
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.optimizer.register_step_pre_hook(self.clip)

    def clip(self, *_):
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)

    def loss(self):
        x = torch.randn(80, 12, generator=torch.Generator().manual_seed(self.step))
        return torch.nn.functional.cross_entropy(self.model(x), x.argmax(1))


def die_once():
    if not os.path.exists("died"):
        Path("died").touch()
        os.kill(os.getpid(), 9)


def give_up_on(loss):
    if not math.isfinite(loss):
        raise SystemExit("The loss is not finite.")


def best_and_last():
    """Its score is best at step 60, but for that of a ruined model."""
    fit = Fit().load("last.pt")
    for step, loss in fit.steps(240, lambda step: 0.02 if step < 100 else 0.85, 0.02):
        give_up_on(loss)
        if step % 20 == 0:
            score = math.inf if loss > 100 else -abs(step - 60)
            is_best = score > fit.extra.get("score", -math.inf)
            fit.extra["score"] = score if is_best else fit.extra["score"]
            for name in ["last.pt"] + ["best.pt"] * is_best:
                fit.save(name)
    torch.load("best.pt")


def finite_blow_up():
    fit = Classifier().load("last.pt")
    for step, _ in fit.steps(900, lambda step: 0.004 + min(max(step - 200, 0) / 80, 3), 0.01):
        if step % 100 == 0:
            fit.save("last.pt")


def cached_data():
    """It loads a file, but never its checkpoint."""
    fit = Fit()
    if not os.path.exists("features.pt"):
        torch.save(fit.x, "features.pt")
    fit.x = torch.load("features.pt")
    for step, _ in fit.steps(100, pause=0.02):
        if step % 20 == 0:
            fit.save("ckpt.pt")
        if step == 70:
            die_once()


def failing_save():
    from safetensors.torch import save_file

    fit = Fit()
    for step, _ in fit.steps(20):
        if step % 10 == 0:
            tensor = torch.ones(9, 9)
            save_file({"weight": tensor if step == 10 else tensor.t()}, "model.safetensors")  # refuses a view


def fold():
    fit = Fit(0.01, args.fold).load(args.resume)
    os.makedirs(f"fold{args.fold}", exist_ok=True)
    for step, _ in fit.steps(60):
        if step % 20 == 0:
            fit.save(f"fold{args.fold}/last.pt")
        if (args.fold, step) == (1, 50):
            die_once()


def saves_beside_its_code():
    fit = Fit()
    for step, loss in fit.steps(200, lambda step: 0.02 if step < 60 else 3.0, 0.01):
        if step == 70:
            torch.save(fit.model.state_dict(), "model.pt")
            torch.save(fit.optimizer.state_dict(), "optimizer.pt")
        give_up_on(loss)


def sweep():
    ends = {rate: repr([*Fit(rate).steps(300, pause=0.02)][-1]) for rate in (0.002, 0.005, 1.5, 0.003)}
    Path("results.json").write_text(json.dumps(ends))


globals()[args.name]()
