"""`trainmedic diagnose` on large and awkward logs, beside grep: python benchmarks/diagnose_speed.py [MEGABYTES]"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainmedic.supervisord.diagnosis import catalog

COMMAND = [str(Path(sys.executable).with_name("trainmedic")), "diagnose", "--json"]
CAUSE = b"""[rank3]: Traceback (most recent call last):
[rank3]:   File "train.py", line 9, in <module>
[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.
"""
ENDING = b"E0101 00:00:00.0 1 api.py:9] failed (exitcode: 1) local_rank: 3 (pid: 77) of binary: python\n"


def progress(first_step: int) -> bytes:
    """About a megabyte."""
    line = "2026-01-01 00:00:00 INFO step {} | loss {:.4f} | grad_norm {:.3f} | lr 3.0e-04 | 41234 tokens/s\n"
    steps = range(first_step, first_step + 10_000)
    return "".join(line.format(step, 2 + random.random(), 1 + random.random()) for step in steps).encode()


def timed(command: list[str]) -> tuple[float, float, bytes]:
    """Seconds, peak megabytes and output."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "LC_ALL": "C"}) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - began, usage.ru_maxrss / 1024, output


def measure(name: str, path: Path, pieces: list[bytes]) -> float:
    with path.open("wb") as file:
        file.writelines(pieces)
    seconds, memory, output = min(timed([*COMMAND, str(path)]) for _ in range(2))
    size, found = path.stat().st_size / 1e6, json.loads(output)
    answer = f"{found['category']}, rank {found['rank']}"
    print(f"{name:22} {size:7.1f} MB {seconds:6.2f} s {size / seconds:6.0f} MB/s {memory:4.0f} MB peak  {answer}")
    return seconds


def main(megabytes: int) -> None:
    random.seed(0)
    filler = [progress(10_000 * n) for n in range(8)] * (megabytes // 16)
    with tempfile.TemporaryDirectory() as folder:
        log, keywords = Path(folder, "log"), Path(folder, "keywords")
        measure("small", log, [progress(0)[-9900:], CAUSE, ENDING])
        ours = measure("cause in the middle", log, [*filler, CAUSE, *filler, ENDING])
        escaped = (
            "".join(f"\\{c}" if c in r".[]()*+?{}|^$\\" else c for c in n) for n in catalog.needles(catalog.built_in())
        )
        keywords.write_text("\n".join(escaped))
        grep = timed(["grep", "-E", "-i", "-c", "-f", str(keywords), str(log)])[0]
        print(f"grep -E -i with the same keywords takes {grep:.2f} s: {grep / ours:.1f} times as long")
        for share in (4, 2):
            measure("one line", log, [*[b"x" * 1_000_000] * (megabytes // share), b"\n", CAUSE, ENDING])
        for count in (500, 1000):
            measure(f"{count},000 tracebacks", log, [*[CAUSE * 1000] * count, ENDING])
        timeout = (
            "[rank{0}]:[E] [Rank {0}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, OpType=X)\n"
        )
        measure("4,096 ranks", log, [timeout.format(rank).encode() * 4 for rank in range(4096) if rank != 77])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
