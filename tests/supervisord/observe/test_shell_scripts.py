"""Telling a sweep from a single training, by the command."""

import pytest

from trainmedic.supervisord.checkpoints import command_files
from trainmedic.supervisord.observe.shell_scripts import Command


@pytest.mark.parametrize(
    ("script", "repeats", "sweeps_rate"),
    [
        ("python train.py --lr 0.1", False, False),
        ("# python train.py --lr 0.2\npython train.py \\\n  --lr 0.1", False, False),
        ("if [ $1 ]; then\n  python train.py a\nelse\n  python train.py b\nfi", False, False),
        ("until python train.py; do sleep 1; done", False, False),
        ("while true; do python train.py && break; done", False, False),
        ("for f in *.tar; do tar xf $f; done\npython train.py", False, False),
        ("python pretrain.py && python train.py", False, False),
        ("for k in 0 1; do\r\n  python train.py --fold $k --lr 0.1\r\ndone\r\n", True, False),
        ("for x in 0.1 0.2; do torchrun train.py optim.lr=${x}; done", True, True),
        ("python train.py --learning_rate 1e-3\npython train.py --learning_rate 1e-4", True, True),
        ("go() {\n  python train.py $1\n}\ngo 1\ngo 2", True, False),
        ("seq 3 | xargs -n1 python train.py --seed", True, False),
    ],
)
def test_a_shell_script(script, repeats, sweeps_rate):
    command = Command(["bash", "go.sh"], {"go.sh": script})
    assert (command.repeats("src/train.py"), command.sweeps_rate) == (repeats, sweeps_rate)


def test_only_variables_that_are_the_same_in_each_attempt_tell_runs_apart():
    script = "STAMP=$(date +%s)\nexport MASTER_PORT=1\nfor k in 0 1; do FOLD=$k python train.py; done"
    assert Command(["bash", "go.sh"], {"go.sh": script}).variables == ["FOLD", "k"]


LOOP = "for k in 0 1; do python train.py --fold $k; done"


@pytest.mark.parametrize(
    ("words", "files", "repeats"),
    [
        (["bash", "my folds.sh"], {"my folds.sh": LOOP}, True),
        (["bash", "-c", "cd exp && bash go.sh"], {"exp/go.sh": LOOP}, True),
        (["bash", "-c", "cd exp && bash go.sh"], {"exp/go.sh": "python train.py"}, False),
        (["sub/go.sh"], {"sub/go.sh": 'bash "$(dirname "$0")/in.sh"', "sub/in.sh": "python train.py"}, False),
        (["sub/go.sh"], {"sub/go.sh": "bash ${HERE}/in.sh", "sub/in.sh": LOOP}, True),
        (["make", "all"], {"Makefile": f"all:\n\t{LOOP}"}, True),
        (["bash", "go.sh"], {"go.sh": "bash $ELSEWHERE/unknown.sh"}, True),
        (
            ["bash", "go.sh"],
            {"go.sh": "source {tmp}/env.sh\npython train.py", "env.sh": "for a in b; do python; done"},
            False,
        ),
    ],
)
def test_scripts_are_followed_to_the_training(tmp_path, words, files, repeats):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text.replace("{tmp}", str(tmp_path)))
    assert Command(words, command_files.scripts(words, str(tmp_path))).repeats("train.py") == repeats
