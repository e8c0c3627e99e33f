"""Reading the script's options out of the library that parsed them."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import linecache
import os
import re
import sys
import traceback
from typing import Any, Iterator

from ...protocol.options import Option, Scalar, Syntax
from .. import startup
from ..patching import FAILED, Call, Part
from ..process import options, program

_MOST_OPTIONS, _MOST_KEYS, _DEEPEST = 200, 5000, 6
_part = Part("script options")
_found: list[Option] = []  # by libraries that return before the training begins
_omegaconf_trees: list[Any] = []
_takes_overrides = False


def read() -> list[Option]:
    """Call it from within the script's own call stack."""
    readers = (_of_hydra, _of_omegaconf, _of_click, _of_fire, _of_argparse)
    found = [*_found]
    for reader in readers:  # each is a part of its own, as any library's next version may break ours
        found += Part(f"options {reader.__name__[1:]}").run(list, reader()) or ()
    found = found or _part.run(list, _of_globals()) or []
    source = _main_source()
    first: dict[str, Option] = {}
    for option in found:
        first.setdefault(option.name, _with_compared_choice(option, source))
    return [option for option in first.values() if option.is_telling][:_MOST_OPTIONS]


def _scalar(value: Any) -> Scalar:
    if isinstance(value, (str, os.PathLike)):
        return str(value)[:1000]
    return value if type(value) in (bool, int, float) else None


def _main_source() -> str:
    return "".join(linecache.getlines(getattr(sys.modules["__main__"], "__file__", None) or ""))


def _with_compared_choice(option: Option, source: str) -> Option:
    """As in nanoGPT's `if init_from == "resume"`."""
    name = re.split(r"[.]|^-+", option.name)[-1].replace("-", "_")
    is_compared = isinstance(option.value, str) and re.search(rf"\b{re.escape(name)} *== *['\"]resume['\"]", source)
    return option._replace(choices=(*option.choices, "resume")) if is_compared else option


def _leaves(tree: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Scalar]]:
    """Of nested dicts and dataclasses, by dotted name."""
    if dataclasses.is_dataclass(tree):  # or its class, which has the defaults
        tree = {each.name: getattr(tree, each.name, None) for each in dataclasses.fields(tree)}
    if isinstance(tree, dict):
        for key, value in itertools.islice(tree.items(), _MOST_KEYS if depth < _DEEPEST else 0):
            yield from _leaves(value, f"{name}.{key}".lstrip("."), depth + 1)
    elif not isinstance(tree, (list, tuple)):
        yield name, _scalar(tree)


def _parameters(function: Any) -> dict[str, Any]:
    """Each with its default, or else with its dataclass."""
    found = {}
    for name, each in inspect.signature(function).parameters.items():
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            described = each.annotation if dataclasses.is_dataclass(each.annotation) else None
            found[name] = described if each.default is each.empty else each.default
    return found


def _caller(file: str, function: str) -> dict[str, Any]:
    """The variables of a library's function that has called the script's."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == function and frame.f_code.co_filename.endswith(file):
            return dict(frame.f_locals)
    return {}


def _of_argparse() -> Iterator[Option]:
    for parser, values in options.parsers:
        actions = parser._actions
        in_front = any(not action.option_strings and action.nargs == "..." for action in actions)
        for action in (action for action in actions if action.option_strings and action.const is not False):
            # BooleanOptionalAction adds a longer --no-x.
            name = max((word for word in action.option_strings), key=lambda word: (word[:5] != "--no-", len(word)))
            value, kind = _scalar(values.get(action.dest)), getattr(action.type, "__name__", "")
            choices = action.choices if isinstance(action.choices, (list, tuple, set)) else ()
            yield Option(
                name,
                Syntax.SWITCH if action.nargs == 0 else Syntax.FLAG,
                False if value is None and "bool" in kind.lower() else value,
                str(action.help or "")[:200],
                tuple(choice for choice in choices if isinstance(choice, str))[:20],
                kind == "int",
                in_front,
            )


def _of_click() -> Iterator[Option]:
    for module in filter(None, map(sys.modules.get, ("click.globals", "typer._click.globals"))):
        context = module.get_current_context(silent=True)
        for each in context.command.params if context else ():
            if each.param_type_name == "option":
                kind = getattr(each, "type", None)  # Typer's own options have none
                yield Option(
                    max(each.opts, key=len),
                    Syntax.SWITCH if each.is_flag else Syntax.FLAG,
                    _scalar(context.params.get(each.name)),
                    (each.help or "")[:200],
                    tuple(map(str, getattr(kind, "choices", ())))[:20],
                    getattr(kind, "name", "").startswith("int"),
                )


def _of_fire() -> Iterator[Option]:
    if call := _caller("fire/core.py", "_CallAndUpdateTrace"):
        defaults = _parameters(call["fn"])
        for name, value in {**defaults, **dict(zip(defaults, call["varargs"])), **call["kwargs"]}.items():
            yield Option(f"--{name}", Syntax.JOINED, _scalar(value))


def _unresolved(config: Any) -> Any:
    """Resolving `${...}` could run the script's own code."""
    return sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False)


def _of_hydra() -> Iterator[Option]:
    if call := _caller("hydra/core/utils.py", "run_job"):
        tree = _unresolved(call["config"])
        del tree["hydra"]
        yield from (Option(name, Syntax.HYDRA, value) for name, value in _leaves(tree))
        yield Option("hydra.run.dir", Syntax.HYDRA, _scalar(os.path.join(startup.cwd, call["output_dir"])))


def _of_omegaconf() -> Iterator[Option]:
    for config in reversed(_omegaconf_trees) if _takes_overrides else ():
        yield from (Option(name, Syntax.OVERRIDE, value) for name, value in _leaves(_unresolved(config)))


def _of_globals() -> Iterator[Option]:
    """A script with no parser may set its own variables from `sys.argv`, as nanoGPT does."""
    source = _main_source()
    readers = list(re.finditer(r"(?m)^[^#\n]*(?:\bglobals\(\)|\bexec\(|\bconfigurator\b)", source))
    if program.is_started_here() and readers:
        earlier, later = source[: readers[-1].start()], source[readers[-1].start() :]
        for name, value in list(vars(sys.modules["__main__"]).items()):
            # A variable that is first set after the arguments have been read is no setting.
            is_setting = re.search(assigned := rf"(?m)^\s*{re.escape(name)}\b", earlier) or not re.search(
                assigned, later
            )
            if name[0] != "_" and type(value) in (bool, int, float, str, type(None)) and is_setting:
                yield Option(f"--{name}", Syntax.JOINED, _scalar(value))


def omegaconf(module: Any) -> None:
    def after_dotlist(call: Call, _: Any) -> None:
        global _takes_overrides
        _takes_overrides = True

    def keep(call: Call, config: Any) -> None:
        if config is not FAILED and len(_omegaconf_trees) < 8:
            _omegaconf_trees.append(config)

    _part.wrap(module.DictConfig, "merge_with_dotlist", after=after_dotlist)
    for name in ("load", "structured", "merge"):
        _part.wrap(module.OmegaConf, name, after=keep)


def tyro(module: Any) -> None:
    def note(tree: Any) -> None:
        for name, value in _leaves(tree):
            syntax = Syntax.SWITCH if isinstance(value, bool) else Syntax.FLAG
            _found.append(Option(f"--{name}".replace("_", "-"), syntax, value))

    def before(call: Call) -> None:
        if inspect.isfunction(function := call.get(0, "f")):  # it trains before `cli` returns
            note(_parameters(function))

    def after(call: Call, parsed: Any) -> None:
        if dataclasses.is_dataclass(parsed):
            note(parsed)

    _part.wrap(module, "cli", before, after)


def draccus(module: Any) -> None:
    def after(call: Call, parsed: Any) -> None:
        _found.extend(Option(f"--{name}", Syntax.JOINED, value) for name, value in _leaves(parsed) if name)

    _part.wrap(module, "parse", after=after)
