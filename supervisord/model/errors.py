"""Errors that are the user's to fix."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Shown as one message that names the cause and the fix, with no traceback."""


class NotFoundError(UserError):
    pass


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about a word that is not among `choices`."""
    known = sorted(map(str, choices))
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else otherwise or f"Choose from: {', '.join(known)}."
