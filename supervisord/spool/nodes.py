"""The spools of an attempt's nodes as one: when to stop the rest, and how the whole of it ended."""

import dataclasses
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..diagnosis.attempt import is_sudden
from ..diagnosis.log_filter import relevant_lines
from ..model.verdict import Source
from ..watch import stops
from .reader import Spool

# The others get a moment to say what they saw. A launcher that is closing down names its dead rank only at the end.
GRACE_SECONDS, _CLOSING_SECONDS = 2.0, 35.0
_CLOSING = re.compile(rb"closing signal|failed \(exitcode")
_MOST_FAILED, _MOST_OTHERS = 12, 4  # logs to read for a verdict


@dataclasses.dataclass
class Nodes:
    spools: list[Spool]
    _closing: set[Path] = dataclasses.field(default_factory=set)
    _failed_at: float | None = None

    def read_journals(self) -> None:
        for spool in self.spools:
            if "exit" not in spool.journal:
                spool.read_journal()

    def note_output(self, spool: Spool, output: bytes) -> None:
        if _CLOSING.search(output):
            self._closing.add(spool.folder)

    @property
    def have_started(self) -> bool:
        return any("runner" in spool.journal for spool in self.spools)

    @property
    def began(self) -> float:
        return min((s.journal["runner"]["time"] + s.clock for s in self.spools if "runner" in s.journal), default=0.0)

    @property
    def running(self) -> list[Spool]:
        return [spool for spool in self.spools if "exit" not in spool.journal]

    def _failed(self) -> list[Spool]:
        """By themselves. Those that a signal ended come first, as no peer's death does that; then the earliest."""
        ended = [(spool, spool.journal["exit"]) for spool in self.spools if "exit" in spool.journal]
        # A runner that lost only the status may have seen its job end well, and so says nothing about the others.
        failed = [
            (s, exit) for s, exit in ended if (exit["code"] or exit.get("lost") == "reboot") and not exit.get("stopped")
        ]
        failed.sort(key=lambda pair: (not is_sudden(pair[1]["code"]), pair[1]["time"] + pair[0].clock))
        return [spool for spool, _ in failed]

    def reason_to_stop(self, now: float) -> dict[str, Any] | None:
        """With how much each node had printed by then, as what follows is our doing."""
        if self._failed_at is None:
            self._failed_at = now if len(self.spools) > 1 and self._failed() else None
            return None
        is_closing = any(spool.folder in self._closing for spool in self.running)
        if now < self._failed_at + (_CLOSING_SECONDS if is_closing else GRACE_SECONDS):
            return None
        printed = {spool.folder.name: spool.output_size() for spool in self.running}
        return {"reason": stops.PEER, "time": time.time(), "printed": printed}

    def ending(self, closing: dict[str, Any]) -> dict[str, Any]:
        """The exit of the node that failed first, with what the executor knows."""
        ended = [spool for spool in self.spools if "exit" in spool.journal]
        first = next(iter(self._failed() or sorted(ended, key=lambda spool: spool.journal["exit"]["code"] == 0)), None)
        entry = first.journal["exit"] if first else {}
        if self.running and not entry.get("code"):
            entry = {"code": None, "lost": "node"}
        return {
            **entry,
            "time": max((spool.journal["exit"]["time"] + spool.clock for spool in ended), default=time.time()),
            "pid": first and first.journal.get("job", {}).get("pid"),
            "host": first and first.host,
            "stopped": any(spool.journal["exit"].get("stopped") for spool in ended) or bool(self.running),
            "vanished": [
                s.host for s in self.spools if s.host and s.journal.get("exit", {"stopped": True}).get("stopped")
            ],
            **closing,
        }

    def logs(self, needles: set[str], printed: dict[str, int]) -> Sequence[Source]:
        failed = self._failed()[:_MOST_FAILED]
        chosen = [*failed, *[spool for spool in self.spools if spool not in failed][:_MOST_OTHERS]]
        sources = []
        for spool in chosen:
            was_stopped = spool.journal.get("exit", {}).get("stopped") and spool.folder.name in printed
            output = spool.all_output(printed[spool.folder.name]) if was_stopped else spool.all_output()
            sources.append(Source(spool.host if len(self.spools) > 1 else "output", relevant_lines(output, needles)))
        return sources
