"""What an attempt is to take as an earlier one had it: files and seeds."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from typing import Dict, List, NamedTuple, Optional, Tuple

COPIES = "pinned"  # a folder beside the probe's settings, in which each copy is named by its digest
LARGEST_COPY = 16 << 20
TAIL_BYTES = 4096
# Results that several jobs add to, pointers to checkpoints, and credentials that expire
_LIVE = re.compile(
    r"(?:^|[\W_])(?:results?|metrics?|scores?|logs?|history|progress|summary|leaderboard|status|lock|pid|latest|last"
    r"|token|secrets?|credentials?|pem|key|crt)(?:$|[\W_])"
)


def has_live_name(path: str) -> bool:
    name = os.path.basename(path).lower()
    is_setting = name.endswith((".yaml", ".yml", ".toml", ".gin")) and "conf" in path.lower()
    return not is_setting and bool(_LIVE.search(name))


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Pin(NamedTuple):
    digest: str
    until_training: bool = False  # later reads get the file as it is then
    in_place_of: Optional[str] = (
        None  # the digest that is on the disk. Once the job has replaced that, the pin is void.
    )
    is_prepared: bool = False  # the command made it before the program began, and makes it again
    stamp: Optional[Tuple[int, int, int]] = None  # its size then, and the times of its last changes


@dataclass(frozen=True)
class Seeds:
    """Of one rank of one program."""

    entropy: int  # from which every generator is seeded that the script leaves unseeded
    calls: Dict[str, int] = field(default_factory=dict)  # what the script seeded with, by the line that did it
    states: Dict[str, int] = field(default_factory=dict)  # digests of the generators at the first step


@dataclass(frozen=True)
class Pins:
    scripts: List[str] = field(default_factory=list)  # the file names of the programs below
    edited: Dict[str, Pin] = field(default_factory=dict)  # by path, for every process
    inputs: Dict[str, Dict[str, Pin]] = field(default_factory=dict)  # by program and path
    seeds: Dict[str, Dict[str, Seeds]] = field(default_factory=dict)  # by program and rank
    # Of programs that had finished: each file that they appended to, with its size and the digest of its end
    results: Dict[str, Dict[str, Tuple[int, str]]] = field(default_factory=dict)
    folder: str = ""  # the attempt's
