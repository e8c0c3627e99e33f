"""Working out how a script resumes, where the user has not said. The probe proves each guess before it can do harm."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...exporters.protocol.checkpoints import FileKind
from ...exporters.protocol.options import TIMESTAMP, Option, Syntax
from ..model.checkpoint import Checkpoint
from ..model.script import Script, Search

_MOST = 5
_RESUMES = re.compile(r"resum|continu(?!ous|al)|restor|^restart(?:_from|_path|_file|_dir)?$")
_MAY_RESUME = re.compile(
    r"(?:(?:load|from)_)?(?:checkpoint|ckpt|snapshot)(?:_(?:path|file|dir|folder|name))?|load(?:_(?:from|path|dir|state))?"
)
_SAYS_SO = re.compile(r"\bresum|continue (?:the )?train|start training from")
_NEVER = re.compile(
    r"pre_?train|fine_?tun|teacher|backbone|vae|wandb|mlflow|comet|neptune|swanlab|gradient|activation|download|error"
    r"|(?:^|[._])(?:no|not|dont|disable|skip|ignore|reset|strict|only|allow|keep|save|every|interval|freq|max|num"
    r"|eval|evaluate|test|infer|export|id|optim|optimizer|opt|scheduler|lr|ema|amp|data|dataloader)(?:$|[._])"
)
_COUNTS = re.compile(r"step|iter|epoch")
_FOLDER = re.compile(r"(?:\b|_)(?:dir|directory|folder)\b")
_BY_ITSELF = ("resume", "auto", "latest", "last", "true", "yes")
_OFF = ("", "none", "null", "false", "no")


@dataclass(frozen=True)
class Guess:
    name: str = ""  # as a user would write it, and the same for every checkpoint. Empty: the command as it is.
    arguments: list[str] = field(default_factory=list)
    edits: dict[str, dict[str, str | int]] = field(default_factory=dict)  # file as named -> key -> value
    in_front: bool = False
    names_checkpoint: bool = False  # otherwise the script finds its newest
    may_fine_tune: bool = False  # the option's name does not say that it resumes

    def __add__(self, other: "Guess") -> "Guess":
        return Guess(
            f"{self.name} {other.name}".strip(),
            [*self.arguments, *other.arguments],
            {file: self.edits.get(file, {}) | other.edits.get(file, {}) for file in self.edits | other.edits},
            self.in_front or other.in_front,
            self.names_checkpoint or other.names_checkpoint,
            self.may_fine_tune and other.may_fine_tune,
        )


def for_checkpoint(script: Script, checkpoint: Checkpoint, words: Sequence[str]) -> list[Guess]:
    """The likeliest first. `words` are the script's arguments."""
    given = {word.rpartition("=")[2] for word in words}
    options = [each for each in script.options if each.syntax != Syntax.FILE or (each.file and each.file in given)]
    options = [each for each in options if not _NEVER.search(_snake(each.name))]
    pins = sum(_pins(script.options, checkpoint), Guess())
    found = [
        guess if guess.names_checkpoint else replace(guess + pins, name=guess.name)
        for guess in _all(options, script.search, checkpoint)
    ]
    names = [guess.name for guess in found]
    return [guess for index, guess in enumerate(found) if guess.name not in names[:index]][:_MOST]


def _all(options: Sequence[Option], search: Search, checkpoint: Checkpoint) -> Iterator[Guess]:
    clear = [each for each in options if _RESUMES.search(_key(each)) or "resume" in each.choices]
    described = [each for each in options if each not in clear and _SAYS_SO.search(each.help.lower())]
    likely = [each for each in options if each not in clear + described and _MAY_RESUME.fullmatch(_key(each))]
    if checkpoint.kind == FileKind.WEIGHTS:  # the same option would load them to fine-tune, and nothing could tell
        likely = []
    switches = [guess for each in clear if (guess := _switch(each))]
    paths = [each for each in clear if _takes_path(each)]
    paths += [each for each in described + likely if _takes_path(each) and not _saves_to(each, checkpoint)]
    counts = [each for each in clear + described if _takes_number(each)]

    def naming(option: Option, choice: int) -> list[Guess]:
        places = _places(option, checkpoint)[choice : choice + 1]
        guesses = [replace(_set(option, *place), names_checkpoint=True) for place in places]
        return [replace(guess, may_fine_tune=option in likely) for guess in guesses]

    if any(map(_is_on, clear)):
        yield Guess()
    yield from _pairs(paths, checkpoint)
    if paths and switches and "auto" not in switches[0].name:  # as in --resume --resume-path FILE
        yield from (switches[0] + guess for guess in naming(paths[0], 0))
    yield from (guess for each in paths if each in clear for guess in naming(each, 0))
    yield from switches
    if search == Search.CHECKPOINT:
        yield Guess()
    if numbers := re.findall(r"\d+", os.path.basename(checkpoint.path)):
        yield from (replace(_set(each, int(numbers[-1]), "{number}"), names_checkpoint=True) for each in counts)
    yield from (guess for choice in (0, 1) for each in paths for guess in naming(each, choice))
    if search == Search.FOLDER:
        yield Guess()


def _snake(name: str) -> str:
    return name.lstrip("-+").replace("-", "_").lower()


def _key(option: Option) -> str:
    """`checkpoint.path` says as much as `checkpoint_path`."""
    *sections, last = _snake(option.name).split(".")
    return f"{sections[-1]}_{last}" if sections and last in ("path", "file", "dir", "from", "enabled") else last


def _is_boolean(option: Option) -> bool:
    return option.syntax == Syntax.SWITCH or str(option.value).lower() in ("true", "false")


def _is_on(option: Option) -> bool:
    return str(option.value).lower() in _BY_ITSELF


def _takes_number(option: Option) -> bool:
    is_number = option.is_number or type(option.value) is int or option.value is None
    return is_number and not _is_boolean(option) and bool(_COUNTS.search(_key(option)))


def _takes_path(option: Option) -> bool:
    is_text = option.value is None or isinstance(option.value, str)
    return is_text and not (_is_boolean(option) or option.choices or option.is_number or _takes_number(option))


def _saves_to(option: Option, checkpoint: Checkpoint) -> bool:
    """Its value is where the job writes."""
    value = re.sub(r"^(?:\.*/)+", "", os.path.normpath(str(option.value)))
    return str(option.value).lower() not in _OFF and f"/{value}/" in f"{checkpoint.path}/"


def _switch(option: Option) -> Guess | None:
    """What turns it on."""
    if _is_on(option):
        return None
    if word := next((word for word in _BY_ITSELF if word in option.choices), None):
        return _set(option, word)
    if _is_boolean(option):
        return _set(option, True)
    return _set(option, 1) if type(option.value) is int and not _takes_number(option) else None


def _places(option: Option, checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """The checkpoint as a file and as a folder, each with its placeholder. What the option seems to want is first."""
    parts = [file for file in checkpoint.files if file.is_part]
    if any(file.path == checkpoint.path for file in parts) or not parts:
        file, folder = (checkpoint.path, "{checkpoint}"), (os.path.dirname(checkpoint.path), "{checkpoint_dir}")
        return [folder, file] if _FOLDER.search(f"{_key(option)} {option.help.lower()}") else [file, folder]
    largest = max(parts, key=lambda file: file.size).path
    return [
        (checkpoint.path, "{checkpoint}"),
        (largest, "{checkpoint}/" + re.sub(r"\d+", "#", os.path.basename(largest))),
    ]


def _pairs(options: Sequence[Option], checkpoint: Checkpoint) -> Iterator[Guess]:
    """An option for each file, as a GAN has: --netG for netG_3.pth, and --netD for netD_3.pth."""
    files = {file.path: _words(os.path.basename(file.path)) for file in checkpoint.files if file.is_part}
    found = {}
    for option in options:
        own = _words(option.name).difference(*(_words(other.name) for other in options if other is not option))
        matches = [path for path, words in files.items() if any(_is_short_for(a, b) for a in own for b in words)]
        if len(matches) == 1:
            found[matches[0]] = _set(option, matches[0], re.sub(r"\d+", "#", os.path.basename(matches[0])))
    if len(found) > 1:
        yield replace(sum(found.values(), Guess()), names_checkpoint=True)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower().replace("net", " "))) - {"pt", "pth", "ckpt", "path", "epoch"}


def _is_short_for(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def _pins(options: Sequence[Option], checkpoint: Checkpoint) -> Iterator[Guess]:
    """A script that gets a new dated folder at each start finds its checkpoint only if it gets the old one again."""
    for option in options:
        is_dated = isinstance(option.value, str) and TIMESTAMP.search(option.value)
        if is_dated and option.syntax != Syntax.FILE and _saves_to(option, checkpoint):
            yield _set(option, str(option.value))


def _set(option: Option, value: str | int, placeholder: str | None = None) -> Guess:
    if option.syntax == Syntax.FILE:
        shown = placeholder or str(value).lower()
        return Guess(f"{option.name}: {shown} in {option.file}", edits={option.file: {option.name: value}})
    name = " ".join(_spelt(option, placeholder)) if placeholder else shlex.join(_spelt(option, value))
    quoted = (
        "'" + value.replace("'", "\\'") + "'" if option.syntax == Syntax.HYDRA and isinstance(value, str) else value
    )
    is_plain = re.fullmatch(r"[\w/.-]+", str(value), re.ASCII)
    return Guess(name, _spelt(option, value if is_plain else quoted), in_front=option.in_front)


def _spelt(option: Option, value: str | int) -> list[str]:
    if option.syntax == Syntax.SWITCH:
        return [option.name]
    return [option.name, str(value)] if option.syntax == Syntax.FLAG else [f"{option.name}={value}"]
