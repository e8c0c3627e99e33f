"""How a save of ours differs from the script's own, while it is written and afterwards."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import Iterator

from ...protocol import saving, space
from .. import audit
from ..patching import GO_ON, Call
from . import places


class Extras:
    def __init__(self) -> None:
        self.is_unseen = False
        self._errors: list[Exception] | None = None  # while all ranks write one
        self._folders: set[str] = set()  # which the script's next checkpoint makes needless

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        """For one that no restart may go on from."""
        was_unseen, self.is_unseen = self.is_unseen, True
        try:
            with audit.Unheard():
                yield
        finally:
            self.is_unseen = was_unseen

    @contextlib.contextmanager
    def sparing_errors(self) -> Iterator[None]:
        """A rank that left by an error would never come to the collective in which the others wait.

        So the error of a write is raised only at the end.
        """
        errors: list[Exception] = []
        self._errors = errors
        try:
            yield
        except Exception as error:
            errors.append(error)
        finally:
            self._errors = None
        if errors:
            raise errors[0]

    def before_write(self, call: Call, path: str) -> None:
        if (errors := self._errors) is None or not saving.is_extra(path):
            return

        def spare(error: Exception) -> object:
            errors.append(error)
            call.note = None
            with contextlib.suppress(OSError):
                os.unlink(path)
            return GO_ON

        call.on_error = spare

    def note(self, path: str) -> None:
        """Of a file that has been saved, or is resumed from."""
        if saving.is_extra(path) and (folder := saving.step_folder(path)) not in self._folders:
            self._folders.update(glob.glob(os.path.join(glob.escape(os.path.dirname(folder)), "*")))

    def outdate(self) -> None:
        """The script has a newer checkpoint, so ours may give way."""
        while self._folders:
            space.register(places.job_folder(), self._folders.pop())


extras = Extras()
