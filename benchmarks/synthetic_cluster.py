"""For scale.py: writes what the nodes' runners would: NODES ATTEMPT_FOLDER..."""

import json
import sys
import time
from pathlib import Path

from trainmedic.exporters.protocol import layout

RANKS_A_NODE = 8
STEP = {"loss": 2.123456, "lr": 3e-4, "seconds": 1.0, "own_seconds": 0.4, "data_seconds": 0.01, "grad_norm": 1.2345678}
STEP |= {"allocated": 2**35, "reserved": 2**36, "safe": 1, "safe_time": 1.0}
PULSE = {
    "stack": [[f"torch/nn/modules/m{n}.py", n, "forward", None] for n in range(12)],
    "cpu": 1,
    "io": 1,
    "resident": 1,
}
VALUES = dict.fromkeys(("up", "utilization_ratio", "memory_used_bytes", "temperature_celsius", "power_watts"), 1.0)
nodes = [(Path(folder, layout.node_name(n)), n) for folder in sys.argv[2:] for n in range(int(sys.argv[1]))]


def write(folder: Path, stream: str, records: list[dict]) -> None:
    with open(folder / layout.segment_name(stream, 0), "a") as file:
        file.write("".join(json.dumps({"time": time.time(), **record}) + "\n" for record in records))


def of_ranks(number: int, **fields: object) -> list[dict]:
    return [
        {"rank": number * RANKS_A_NODE + n, "pid": 100 + n, "host": f"n{number}", **fields} for n in range(RANKS_A_NODE)
    ]


for folder, number in nodes:
    folder.mkdir()
    (folder / layout.JOURNAL).write_text(json.dumps({"type": "runner", "host": f"n{number}", "time": time.time()}))
    write(folder, layout.EVENTS, of_ranks(number, type="hello", world_size=int(sys.argv[1]) * RANKS_A_NODE))
began = time.monotonic()
for step in range(1, 10**6):
    for folder, number in nodes:
        sampled = {"local_grad_norm": 1.5 + number % 7, "weights": 3.0} if step % 10 == 0 else {}
        write(folder, layout.STEPS, of_ranks(number, type="step", step=step, **STEP, **sampled))
        if (step + number) % 8 == 0:
            write(
                folder,
                layout.HEARTBEATS,
                of_ranks(number, type="pulse", left={"memory": 2**40, "files": 9999}, **PULSE),
            )
        if (step + number) % 5 == 0:
            base = {"model": "", "kind": "cuda", "values": VALUES, "throttled": {}, "ecc_errors": {}, "xids": {}}
            rows = [
                {"index": n, "uuid": f"GPU-{number}-{n}", "processes": {100 + n: 1}, **base}
                for n in range(RANKS_A_NODE)
            ]
            write(folder, layout.HEARTBEATS, [{"type": "devices", "devices": rows}])
    time.sleep(max(began + step - time.monotonic(), 0))
