"""From the options of public training scripts to the arguments that resume them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainmedic.exporters.protocol.checkpoints import FileKind
from trainmedic.exporters.protocol.options import Option, Syntax
from trainmedic.supervisord.model.checkpoint import Checkpoint, CheckpointHealth, File
from trainmedic.supervisord.model.script import Script, Search
from trainmedic.supervisord.recovery import guesses, knob_edits


def checkpoint(*paths, kind=FileKind.RESUMABLE):
    files = tuple(File(path, 1, 1) for path in paths)
    return Checkpoint(paths[0], 30, 1.0, 1, kind, CheckpointHealth.HEALTHY, files)


def flag(name, value=None, **more):
    return Option(name, Syntax.SWITCH if value is False else Syntax.FLAG, value, **more)


def first(*options, saved=None, search=Search.NONE):
    found = guesses.for_checkpoint(Script(list(options), search), saved or checkpoint("/w/out/epoch_3.pt"), [])
    return " ".join(found[0].arguments) if found else None


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ([flag("--initial-checkpoint", ""), flag("--resume", ""), flag("--no-resume-opt", False)], "--resume FILE"),
        ([flag("--auto_resume", False), flag("--resume", "")], "--resume FILE"),
        ([flag("--resume", False), flag("--resume_path")], "--resume --resume_path FILE"),
        ([flag("--resume", False), flag("--checkpoint", "./out")], "--resume"),
        ([flag("--resume_dir")], "--resume_dir /w/out"),
        ([flag("--resume", choices=("never", "auto"))], "--resume auto"),
        ([flag("--resume", "False")], "--resume True"),
        ([flag("--resume_from_checkpoint", "latest")], ""),
        ([flag("--resume_iters", is_number=True)], "--resume_iters 3"),
        ([flag("--epoch", 0, help="epoch to start training from")], "--epoch 3"),
        ([flag("--continue_train", False)], "--continue_train"),
        ([flag("--ckpt")], "--ckpt FILE"),
        ([flag("--weights", help="path to resume from")], "--weights FILE"),
        ([Option("wandb.resume", Syntax.HYDRA, False), Option("ckpt_path", Syntax.HYDRA)], "ckpt_path=FILE"),
        ([Option("checkpoint.path", Syntax.OVERRIDE)], "checkpoint.path=FILE"),
        ([flag("--pretrained"), flag("--finetune", help="resume a fine-tuning"), flag("--eval_ckpt")], None),
        ([flag("--checkpoint_dir", "out"), flag("--gradient_checkpointing", False), flag("--continuous", False)], None),
    ],
    ids=str,
)
def test_the_first_guess(options, arguments):
    assert first(*options) == (arguments and arguments.replace("FILE", "/w/out/epoch_3.pt"))


def test_bare_weights_go_only_to_an_option_that_says_it_resumes():
    weights = checkpoint("/w/model.pt", kind=FileKind.WEIGHTS)
    assert first(flag("--checkpoint"), saved=weights) is None
    assert first(flag("--resume"), saved=weights) == "--resume /w/model.pt"


def test_each_of_a_pair_goes_to_its_own_option():
    options = [flag(f"--net{name}", "", help="to continue training") for name in "GD"]
    pair = checkpoint("/w/netD_epoch_3.pth", "/w/netG_epoch_3.pth")
    assert first(*options, saved=pair) == "--netG /w/netG_epoch_3.pth --netD /w/netD_epoch_3.pth"


def test_hydra_gets_a_path_with_special_characters_in_quotes():
    saved = checkpoint("/我的 runs/epoch=1-step=30.ckpt")
    assert first(Option("ckpt_path", Syntax.HYDRA), saved=saved) == f"ckpt_path='{saved.path}'"


NAMES = st.lists(st.sampled_from(["--", ".", "_", "resume", "ckpt", "dir", "step", "g"]), min_size=1).map("".join)


@given(st.lists(st.builds(Option, NAMES, st.sampled_from(Syntax), st.none() | st.text() | st.booleans())))
def test_any_options_give_a_few_different_guesses(options):
    found = guesses.for_checkpoint(Script(options, Search.FOLDER), checkpoint("/w/out/3.pt"), [])
    assert 1 <= len(found) == len({guess.name for guess in found}) <= 5


@pytest.mark.parametrize("old", ["", " null", " ~", ' ""', " 'old.pt'", " false"])
def test_a_copy_of_a_configuration_gets_the_path_whatever_stood_there(old):
    import yaml

    edited = knob_edits.edit_document(f"a:\n  resume:{old}  # 注释\n  b: 1\n", {"a.resume": "/我的 runs/#1: x.pt"})
    assert yaml.safe_load(edited) == {"a": {"resume": "/我的 runs/#1: x.pt", "b": 1}}
    assert "# 注释" in edited
