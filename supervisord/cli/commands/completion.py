"""Tab completion, by argcomplete."""

import argparse
import os

import argcomplete
from argcomplete import shell_integration

from ...model.errors import UserError
from ..client import Client, NoAgentError


def script(arguments: argparse.Namespace) -> None:
    print(shell_integration.shellcode(["trainmedic"], shell=arguments.shell))


def _values(action: argparse.Action, prefix: str, **_: object) -> list[str]:
    if action.metavar != "JOB":
        return list(argcomplete.completers.FilesCompleter()(prefix))
    try:
        jobs = Client().ask("GET", "/jobs?limit=100")  # a key press must not start a daemon
    except (NoAgentError, UserError):
        return []
    return [*dict.fromkeys(job[key] for key in ("name", "id") for job in jobs)]


def complete(parser: argparse.ArgumentParser) -> None:
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=_values, exit_method=os._exit)  # type: ignore[arg-type]
