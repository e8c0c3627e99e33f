"""Public trainers, each healthy and killed, with no option of ours: programs.py FOLDER [NAME...]

Each is installed into an environment of its own in FOLDER. A tokenizer is downloaded. Four runs are compared by their
weights after each step: bare and under trainmedic; and killed, then resumed by hand and by trainmedic.
"""

import glob
import json
import os
import pydoc_data.topics
import random
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

from harness import ask, home, trainmedic
from PIL import Image, ImageDraw

TRAINERS = Path(__file__).with_name("trainers").resolve()
CPU_TORCH, WITH_VISION = "torch==2.13.0", "torch==2.14.1 torchvision==0.29.1"
SMALL = (
    "--per_device_train_batch_size 2 --gradient_accumulation_steps 1 --max_steps 40 --save_steps 10 "
    "--save_total_limit 2 --learning_rate 1e-3 --output_dir out --use_cpu true --bf16 false --fp16 false "
    "--gradient_checkpointing false --report_to none"
)
BY_TRAINER = "--resume_from_checkpoint {checkpoint}"


class Program(NamedTuple):
    packages: str
    command: str
    kill_at: int  # a step
    by_hand: str  # the arguments that resume it
    checkpoint: str = ""  # a pattern
    variables: tuple[str, ...] = ()


PROGRAMS = {
    "trl": Program(
        f"trl peft {CPU_TORCH}",
        f"trl sft --model_name_or_path {{data}}/tiny --dataset_name {{data}}/text --use_peft --max_length 24 {SMALL}",
        25,
        BY_TRAINER,
        "out/checkpoint-20",
    ),
    "llamafactory": Program(
        f"llamafactory {WITH_VISION}",
        "llamafactory-cli train --model_name_or_path {data}/tiny --stage pt --do_train "
        f"--finetuning_type lora --dataset_dir {{data}} --dataset text --cutoff_len 24 "
        f"--overwrite_output_dir true {SMALL}",
        25,
        BY_TRAINER,
        "out/checkpoint-20",
    ),
    "ms-swift": Program(
        f"ms-swift {WITH_VISION}",
        "swift pt --model {data}/tiny --model_type qwen2 --template qwen --dataset {data}/text/train.jsonl "
        f"--max_length 64 --torch_dtype float32 --dataloader_num_workers 0 {SMALL}",
        25,
        BY_TRAINER,
        "out/*/checkpoint-20",
    ),
    "accelerate": Program(
        f"accelerate {CPU_TORCH}",
        "accelerate launch --cpu {trainers}/accelerate_loop.py",
        37,
        BY_TRAINER,
        "out/step_30",
    ),
    "mmengine": Program(
        f"mmengine opencv-python-headless setuptools<81 {CPU_TORCH}",
        "python {trainers}/mmengine_runner.py",
        50,
        "--resume",
        variables=("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1",),  # or its own resume fails
    ),
    "ultralytics": Program(
        f"ultralytics {WITH_VISION}",
        "yolo classify train model=yolo11n-cls.yaml data={data}/digits epochs=4 imgsz=32 batch=16 nbs=16 workers=0 "
        "optimizer=Adam lr0=0.001 plots=False project={work}/runs",
        60,
        "resume=True model={checkpoint}",
        "runs/*/weights/last.pt",
        ("YOLO_OFFLINE=1",),
    ),
    "timm": Program(
        f"timm {WITH_VISION}", "python {trainers}/timm_saver.py", 35, "--resume {checkpoint}", "output/*/*/last.pth.tar"
    ),
    "lightning": Program(
        f"lightning hydra-core {CPU_TORCH}",
        "python {trainers}/lightning_hydra.py",
        50,
        "ckpt_path={checkpoint}",
        "outputs/*/*/checkpoints/last.ckpt",
    ),
    "nanogpt-style": Program(f"numpy {CPU_TORCH}", "python {trainers}/global_settings.py", 50, "--init_from=resume"),
    "example-style": Program(
        f"numpy {CPU_TORCH}", "python {trainers}/epoch_files.py", 50, "--resume {checkpoint}", "checkpoint.pth.tar"
    ),
}
TINY_MODEL = """import sys, transformers as t
tokenizer = t.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2)
t.Qwen2ForCausalLM(t.Qwen2Config(vocab_size=len(tokenizer) + 8, **sizes)).save_pretrained(sys.argv[1])
tokenizer.save_pretrained(sys.argv[1])
"""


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
    described = {"text": {"file_name": "text/train.jsonl", "columns": {"prompt": "text"}}}
    (folder / "dataset_info.json").write_text(json.dumps(described))


def install(program: Program, folder: Path) -> str:
    """Returns the versions."""
    names = [word.partition("=")[0].partition("<")[0] for word in program.packages.split()]
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "-qq", "--no-compile", *program.packages.split()], check=True)
        (folder / "installed").touch()
    code = f"from importlib.metadata import version; print(*(f'{{n}} {{version(n)}}' for n in {[names[0], 'torch']}))"
    return subprocess.check_output([folder / "bin/python", "-c", code], text=True).strip()


def run(name: str, case: str, environment: Path, data: Path) -> tuple[list[str], dict]:
    """The weights after each step, and the job."""
    program, work, witness = PROGRAMS[name], Path(f"{name}-{case}").resolve(), Path(f"{name}-{case}.seen").resolve()
    for folder in (work, witness):
        folder.mkdir()
    if "killed" in case:
        (witness / f"kill-{program.kill_at}").touch()
    command = program.command.format(data=data, work=work, trainers=TRAINERS).split()
    variables = [f"WITNESS={witness}", f"PYTHONPATH={TRAINERS / 'site'}", f"YOLO_CONFIG_DIR={data}", *program.variables]
    variables += [f"PATH={environment / 'bin'}:{os.environ['PATH']}", "PYTHONDONTWRITEBYTECODE="]
    job = {}
    if "wrapped" in case:
        number = trainmedic("submit", "--cwd", work, *(f"--env={each}" for each in variables), "--", *command)
        trainmedic("wait", number)
        job = ask("show", number)
        if job["state"] != "succeeded":
            print(trainmedic("show", number), trainmedic("logs", number)[-3000:])
    else:
        done = subprocess.run(["env", *variables, *command], cwd=work, capture_output=True, text=True)
        if "killed" in case:
            checkpoint = max(glob.glob(str(work / program.checkpoint)), default="")
            command += program.by_hand.format(checkpoint=checkpoint).split()
            done = subprocess.run(["env", *variables, *command], cwd=work, capture_output=True, text=True)
        print(done.stderr[-3000:] * bool(done.returncode), end="")
    return (witness / "weights").read_text().split() if (witness / "weights").exists() else [], job


def compare(name: str, environment: Path, data: Path) -> None:
    print(f"\n{name}: {install(PROGRAMS[name], environment)}", flush=True)
    if "{data}/tiny" in PROGRAMS[name].command:  # by each version of Transformers for itself
        subprocess.run([environment / "bin/python", "-c", TINY_MODEL, data / "tiny"], check=True)
    for case in ("healthy", "killed"):
        bare, _ = run(name, case, environment, data)
        wrapped, job = run(name, f"{case}-wrapped", environment, data)
        equal = "the same weights" if bare == wrapped != [] else "OTHER WEIGHTS"
        shown = [key for key in ("step", "loss", "grad_norm", "learning_rate") if any(r[key] for r in job["ranks"])]
        restarts = [(a["resumed_step"], a["resume_method"]) for a in job["attempts"][1:]]
        findings = [finding["kind"] for finding in job["findings"]]
        print(
            f"  {case}: {job['state']}, {equal} in {len(wrapped)} steps; {shown=} {restarts=} {findings=}", flush=True
        )


if __name__ == "__main__":
    environments = Path(sys.argv[1]).resolve()
    with home() as folder:
        make_data(folder)
        for name in sys.argv[2:] or PROGRAMS:
            compare(name, environments / name, folder)
