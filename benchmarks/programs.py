"""Other people's trainers, unchanged, each healthy, killed and at too high a rate: programs.py VENV [NAME...]

VENV is a virtual environment with ultralytics, rl_zoo3, trl and peft. distilgpt2 is downloaded.
"""

import json
import os
import pydoc_data.topics
import random
import signal
import sys
from pathlib import Path
from typing import NamedTuple

from harness import ask, home, trainmedic, until
from PIL import Image, ImageDraw


class Program(NamedTuple):
    command: str
    rates: tuple[float, float]  # sound, and too high
    kill_at: int  # a step
    resume_with: str = ""


PROGRAMS = {
    "ultralytics": Program(
        "yolo classify train model=yolo11n-cls.yaml data={data}/digits epochs=12 imgsz=32 batch=16 nbs=16 workers=0 "
        "optimizer=Adam lr0={rate} plots=False project={work}",
        (0.001, 1),
        150,
        "resume=True model={checkpoint}",
    ),
    "rl_zoo3": Program(
        "python -m rl_zoo3.train --algo a2c --env CartPole-v1 -n 40000 --seed 1 --save-freq 8000 --eval-freq -1 "
        "--hyperparams learning_rate:{rate}",
        (0.001, 100),
        500,
        "--trained-agent {checkpoint}",
    ),
    "trl": Program(
        "trl sft --model_name_or_path distilbert/distilgpt2 --dataset_name {data}/text --use_peft --use_cpu "
        "--bf16 false --gradient_checkpointing false --max_length 24 --per_device_train_batch_size 2 --max_steps 150 "
        "--save_steps 20 --save_total_limit 2 --warmup_steps 100 --learning_rate {rate} --output_dir out",
        (0.001, 0.1),
        70,
    ),
}


def make_data(folder: Path) -> None:
    draw = random.Random(0)
    for split, count in (("train", 400), ("val", 40)):
        for number in range(count):
            image = Image.new("RGB", (32, 32), [(90, 0, 0), (0, 90, 0), (0, 0, 90), (0, 0, 0)][number % 4])
            ImageDraw.Draw(image).text((draw.randrange(24), draw.randrange(20)), str(number % 4))
            (place := folder / "digits" / split / str(number % 4)).mkdir(parents=True, exist_ok=True)
            image.save(place / f"{number}.png")
    lines = [line for line in "".join(pydoc_data.topics.topics.values()).splitlines() if len(line) > 60]
    (folder / "text").mkdir()
    (folder / "text/train.jsonl").write_text("\n".join(json.dumps({"text": line}) for line in lines[:1000]))


def run(name: str, case: str, venv: Path, data: Path) -> None:
    program, work = PROGRAMS[name], Path(f"{name}-{case}").resolve()
    work.mkdir()
    command, *words = program.command.format(data=data, work=work, rate=program.rates[case == "fast"]).split()
    options = ["--cwd", work, "--env", f"YOLO_CONFIG_DIR={data}", "--env", "YOLO_OFFLINE=1"]
    options += ["--resume-with", program.resume_with] * bool(program.resume_with)
    job = trainmedic("submit", *options, "--", venv / "bin" / command, *words)
    if case == "killed":
        until(lambda: (seen := ask("show", job))["ended"] or any(r["step"] >= program.kill_at for r in seen["ranks"]))
        os.kill(ask("show", job)["ranks"][0]["pid"], signal.SIGKILL)
    trainmedic("wait", job)
    print(f"\n=== {name}, {case}", trainmedic("show", job), sep="\n", flush=True)


if __name__ == "__main__":
    venv = Path(sys.argv[1]).resolve()
    with home() as folder:
        make_data(folder)
        for name in sys.argv[2:] or PROGRAMS:
            for case in ("healthy", "killed", "fast"):
                run(name, case, venv, folder)
