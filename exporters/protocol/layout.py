"""The files in an attempt's spool folder, as both the runner and the agent know them."""

from __future__ import annotations

import json
import os
import time
from typing import Any

FORMAT = 1
LAUNCH = "launch.json"
STANDBY = "standby.json"
LOCK = "runner.lock"
# Empty until the attempt is to stop. It exists from the start, because NFS remembers that a file was missing.
ORDERS = "orders"
BUNDLE = "runtime/agent.zip"  # what else of ours runs on another node
JOURNAL = "runner.jsonl"
OUTPUT_PIPE = "output.fifo"
PROBE_PIPE = "probe.fifo"
OUTPUT, STEPS, EVENTS, PULSES = STREAMS = "output", "steps", "events", "pulses"
# In the environment of every process of an attempt, with a value that no other attempt has.
MARKER = "TRAINMEDIC_ATTEMPT"


def node_name(number: int) -> str:
    """Of the spool of one node, inside the attempt's folder."""
    return f"node-{number}"


def segment_name(stream: str, offset: int) -> str:
    return f"{stream}-{offset:016d}.log"


def segments(folder: str, stream: str, names: list[str] | None = None) -> list[tuple[int, str]]:
    """Each segment of a stream with the offset of its first byte, oldest first."""
    found = []
    for name in os.listdir(folder) if names is None else names:
        offset = name.startswith(stream) and name[len(stream) + 1 : -len(".log")]
        if offset and offset.isdigit() and name == segment_name(stream, int(offset)):
            found.append((int(offset), f"{folder}/{name}"))
    return sorted(found)


def parse_records(data: bytes) -> list[dict[str, Any]]:
    """The JSON objects in `data`, one a line. A line torn by a crash or a full disk is skipped."""
    records = []
    for line in data.split(b"\n"):
        if line.startswith(b"{"):
            try:
                records.append(json.loads(line))
            except ValueError:
                continue
    return records


def read_journal(folder: str) -> dict[str, dict[str, Any]]:
    """The newest entry of each type that the attempt's runners have written."""
    try:
        with open(os.path.join(folder, JOURNAL), "rb") as file:
            return {entry["type"]: entry for entry in parse_records(file.read()) if "type" in entry}
    except FileNotFoundError:
        return {}


def write_journal(folder: str, kind: str, **fields: object) -> None:
    entry = json.dumps({"type": kind, "time": time.time(), **fields})
    with open(os.path.join(folder, JOURNAL), "ab") as file:
        file.write(f"\n{entry}\n".encode())  # the first newline ends a torn entry
        file.flush()
        os.fsync(file.fileno())


def order_to_stop(attempt: str) -> None:
    with open(os.path.join(attempt, ORDERS), "w") as file:
        file.write("stop\n")


def is_ordered_to_stop(attempt: str) -> bool:
    try:
        with open(os.path.join(attempt, ORDERS), "rb") as file:
            return bool(file.read(1))
    except OSError:
        return False
