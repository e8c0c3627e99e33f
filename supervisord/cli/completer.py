"""Answering a shell's request for completions, by argcomplete."""

import argparse
import os

import argcomplete

from ..model.errors import UserError
from .client import Client, NoAgentError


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
