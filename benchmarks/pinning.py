"""What pinning adds to `submit` in a git repository of 5,000 source files."""

import random
import statistics
import subprocess
import sysconfig
import time
from pathlib import Path

from harness import home, trainmedic

FILES, ROUNDS = 5000, 5


def make_repository(folder: Path, mark: int) -> None:
    """Of the standard library's modules, each cut to a usual size and made unique."""
    texts = [path.read_bytes()[:16_000] for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]
    for number in range(FILES):
        path = folder / f"part{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.Random(number).choice(texts) + b"# %d %d\n" % (mark, number))
    time.sleep(1)  # git reads a file again that is as new as its index
    for words in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "All"],
    ):
        subprocess.run(["git", *words], cwd=folder, check=True)


def submit(folder: Path) -> float:
    began = time.perf_counter()
    job = trainmedic("submit", "--cwd", folder, "--", "true")
    seconds = time.perf_counter() - began
    trainmedic("wait", job)
    return seconds


def main() -> None:
    with home() as top:
        (empty := top / "empty").mkdir()
        submit(empty)
        times: dict[str, list[float]] = {
            "An empty folder": [],
            "The repository, first": [],
            "The repository, again": [],
        }
        for mark in range(ROUNDS):
            make_repository(folder := top / f"repository{mark}", mark)
            for each, place in zip(times.values(), (empty, folder, folder), strict=True):
                each.append(submit(place))
        print(f"{sum(path.stat().st_size for path in folder.rglob('*.py')) / 1e6:.0f} MB of source")
        least = statistics.median(times["An empty folder"])
        for name, each in times.items():
            median = statistics.median(each)
            print(f"{name}: {median:.2f} s, {median / least:.1f} times, {median - least:.2f} s more")


if __name__ == "__main__":
    main()
