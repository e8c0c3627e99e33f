"""One small training behind each way of taking options and resuming: STYLE=NAME styled.py [ITS OPTIONS]

It kills itself after each step that the file `kills` names, and writes down where it began and its final weights.
LOSES names what a resume fails to restore.
"""

import argparse
import dataclasses
import glob
import hashlib
import json
import os
import shutil
import sys
import time
from pathlib import Path

from lean import torch

HERE, LOSES = Path.cwd(), os.environ.get("LOSES", "")
if os.environ["STYLE"] == "variables":
    init_from, max_iters = "scratch", 40


def train(path=None, out="out", steps=40, only_weights=False, saves_at_once=False):
    torch.manual_seed(0)
    inputs, model = torch.randn(64, 8), torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.1))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
    parts, start = {"model": model, "optimizer": optimizer, "schedule": scheduler}, 0
    if path:
        state = torch.load(path)
        for name in ["model"] if only_weights else parts.keys() - {LOSES}:
            parts[name].load_state_dict(state[name])
        start = 0 if only_weights else state["step"]
        torch.set_rng_state(torch.get_rng_state() if LOSES == "random" else state["random"])
    os.makedirs(out, exist_ok=True)

    def save(step):
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "step": step, "random": torch.get_rng_state()}, f"{out}/last.pt")

    if saves_at_once:
        save(start)
    with open(f"{out}/log.txt", "a" if path else "w", buffering=1) as log:
        for step in range(start + 1, steps + 1):
            batch = inputs.chunk(16)[(step - start * (LOSES == "data")) % 16]
            optimizer.zero_grad()
            (model(batch) - batch.roll(1, 1)).pow(2).mean().backward()
            optimizer.step()
            scheduler.step()
            print(step, file=log)
            if step % 10 == 0:
                save(step)
            wait_or_die(step)
    weights = hashlib.sha256(model[0].weight.detach().numpy().tobytes()).hexdigest()
    (HERE / "result.json").write_text(json.dumps({"start": start, "weights": weights}))


def wait_or_die(step):
    kills = (HERE / "kills").read_text().split() if (HERE / "kills").exists() else []
    if kills[:1] == [str(step)]:
        (HERE / "kills").write_text(" ".join(kills[1:]))
        os.kill(os.getpid(), 9)
    while str(step) == os.environ.get("HOLD") and not (HERE / "go").exists():
        time.sleep(0.02)


def parse(*names, **described):
    parser = argparse.ArgumentParser()
    for name in names:
        parser.add_argument(name)
    for name, options in described.items():
        parser.add_argument(f"--{name}", **options)
    return parser.parse_args()


def last_in(folder, is_wanted=True):
    return f"{folder}/last.pt" if is_wanted else None


def path_flag():
    args = parse("--pretrained", "--resume-from", out={"default": "out"})
    train(args.resume_from, args.out)


def switch():
    train(last_in("out", parse(resume={"action": "store_true"}).resume))


def folder_flag():
    folder = parse("--load").load
    train(last_in(folder, folder))


def dated_switch():
    args = parse(resume={"action": "store_true"}, out={"default": f"runs/{time.time_ns() // 10**6}"})
    train(last_in(args.out, args.resume), args.out)


def dated_path():
    train(parse("--resume").resume, f"runs/{time.time_ns() // 10**6}")


def before_a_list():
    parser = argparse.ArgumentParser()
    parser.add_argument("--resume")
    parser.add_argument("opts", nargs=argparse.REMAINDER)
    train(parser.parse_args().resume)


def by_exists():
    train(last_in("out", os.path.exists("out/last.pt")))


def by_glob():
    train(max(glob.glob("out/*.pt"), default=None))


def by_trying():
    try:
        open("out/last.pt").close()
    except FileNotFoundError:
        return train()
    return train("out/last.pt")


def variables():
    for word in sys.argv[1:]:
        name, value = word[2:].split("=")
        globals()[name] = type(globals()[name])(value)
    train(last_in("out", init_from == "resume"), steps=max_iters, saves_at_once=True)


def from_file():
    import yaml

    config = yaml.safe_load(Path(parse("--config").config).read_text())["train"]
    train(config["resume"], steps=config["max_steps"])


def with_hydra():
    import hydra

    def main(config):
        train(last_in(".", config.train.resume), ".", config.train.max_steps)

    sys.argv.append("hydra.job.chdir=true")
    hydra.main(str(HERE), "config", version_base=None)(main)()


def with_omegaconf():
    from omegaconf import OmegaConf

    train(OmegaConf.merge(OmegaConf.load("config.yaml"), OmegaConf.from_cli()).train.resume)


def with_fire():
    import fire

    fire.Fire(lambda resume=False, out="out": train(last_in(out, resume), out))


def with_click():
    import click

    click.command("train")(click.option("--restore", type=click.Path())(lambda restore: train(restore)))()


def with_typer():
    import typer

    def main(resume: bool = False):
        train(last_in("out", resume))

    typer.run(main)


@dataclasses.dataclass
class Checkpoints:
    resume: bool = False


@dataclasses.dataclass
class Config:
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)


def with_tyro():
    import tyro

    train(last_in("out", tyro.cli(Config).checkpoints.resume))


def with_draccus():
    import draccus

    train(last_in("out", draccus.parse(Config).checkpoints.resume))


def as_spawned(rank, path):
    train(path)


def spawned():
    torch.multiprocessing.spawn(as_spawned, (parse("--resume").resume,))


def second_guess():
    """--resume is left over from an older version, and the run that ignores it begins by emptying the folder."""
    path = parse("--resume", "--checkpoint").checkpoint
    if not path:
        shutil.rmtree("out", ignore_errors=True)
    train(path)


def only_evaluates():
    if parse("--checkpoint").checkpoint:
        Path("out/log.txt").write_text("evaluated")
    else:
        train()


def only_fine_tunes():
    path = parse("--ckpt").ckpt
    train(path, only_weights=True, saves_at_once=bool(path))


def only_pretrained():
    train(parse("--pretrained", "--init-checkpoint", "--finetune-from").pretrained, only_weights=True)


if __name__ == "__main__":
    globals()[os.environ["STYLE"]]()
