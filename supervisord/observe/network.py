"""What NCCL's own lines and the probe say of the network in use."""

import re

from ..model.verdict import quote

_NO_INFINIBAND = re.compile(
    r"NET/IB ?: No device found|Failed to open libibverbs|NCCL_IB_DISABLE set by environment to 1"
)
_SOCKETS = re.compile(r"Using network Socket|NET/Socket ?: Using|via NET/Socket")
_ONE_NODE = re.compile(r"\bnNodes 1\b")


class Network:
    def __init__(self) -> None:
        self._lines: dict[re.Pattern[str], str] = {}
        self._unused = ""

    def add_output(self, text: str) -> None:
        if "NCCL" in text:
            for pattern in (_NO_INFINIBAND, _SOCKETS, _ONE_NODE):
                if pattern not in self._lines and (found := pattern.search(text)):
                    line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
                    self._lines[pattern] = quote("", None, line).text

    def add_unused(self, host: str, adapters: list[str]) -> None:
        self._unused = quote("", None, f"{host}: the rank has opened none of {', '.join(adapters)}").text

    def fell_back(self, is_training: bool) -> bool:
        """On one node the network is not used, and NCCL says how many there are only after these lines."""
        return bool(self._unused) or (is_training and self._lines.keys() == {_NO_INFINIBAND, _SOCKETS})

    @property
    def evidence(self) -> list[str]:
        return [self._unused] if self._unused else list(self._lines.values())
