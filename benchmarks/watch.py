"""What the watch says of real trainings, of healthy jobs that pause, and of hangs: watch.py [trainings|pauses]"""

import concurrent.futures
import datetime
import json
import math
import re
import statistics
import sys
from pathlib import Path

from harness import ask, home, trainmedic, until

HERE = Path(__file__).resolve().parent
# A rate that trains and one that is far too high, both reached after a warm-up.
RATES = {
    ("regression", "sgd"): (0.02, 1),
    ("regression", "adam"): (0.01, 30),
    ("digits", "sgd"): (0.05, 30),
    ("digits", "adam"): (0.01, 100),
    ("text", "sgd"): (0.1, 10),
    ("text", "adam"): (0.005, 5),
    ("gan", "adam"): (0.003,),
    ("reinforce", "adam"): (0.01,),
}
PAUSES = ("start-up", "first-batch", "preprocessing", "download", "slow-save", "evaluation", "printing", "subprocess")
PAUSE_SECONDS = 150


def train(words: tuple[str, str, float, int]) -> tuple[bool, bool, bool, int | None, bool]:
    """With --alert-only the job runs to its end, which shows what it really did, and a finding marks a stop."""
    job = trainmedic("submit", "--alert-only", "--", sys.executable, HERE / "trainings.py", *words)
    trainmedic("wait", job)
    shown, losses = ask("show", job), json.loads(Path("-".join(map(str, words)) + ".json").read_text())
    findings = {finding["kind"]: finding["summary"] for finding in shown["findings"]}
    nan = next((step for step, loss in enumerate(losses, 1) if not math.isfinite(loss)), None)
    is_noisy, last = words[0] in ("gan", "reinforce"), statistics.median(losses[-50:])
    blew_up = nan is not None or (not is_noisy and last > 10 * losses[0])
    warned = re.findall(r"at step (\d+)", findings.get("unstable_gradients", ""))
    is_stopped = "divergence" in findings or shown["state"] != "succeeded"
    lead = nan - int(warned[1]) if nan and warned else None
    print(
        *words,
        f"loss {losses[0]:.3g} to {last:.3g}, peak {max(losses):.3g}",
        f"NaN at {nan}",
        f"warned at {warned[1:]}",
        "STOPPED" * is_stopped,
    )
    return blew_up, bool(warned), is_stopped, lead, words[2] == RATES[words[:2]][0]


def trainings() -> None:
    runs = [(*pair, rate, seed) for pair, rates in RATES.items() for rate in rates for seed in (1, 2, 3)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = list(pool.map(train, runs))
    for label, chosen in (
        ("at a sound rate", [r for r in results if r[4]]),
        ("too fast, and ended NaN or 10 times above the first loss", [r for r in results if not r[4] and r[0]]),
        ("too fast, and ended lower", [r for r in results if not r[4] and not r[0]]),
    ):
        print(f"{len(chosen)} {label}: {sum(r[1] for r in chosen)} warned of, {sum(r[2] for r in chosen)} stopped")
    print("Steps from the warning to the NaN:", sorted(r[3] for r in results if r[3] is not None))


def pauses() -> None:
    def submit(kind: str, seconds: int) -> str:
        return trainmedic("submit", "--max-restarts", 0, "--", sys.executable, HERE / "pauses.py", kind, seconds)

    hung = {kind: submit(kind, 9999) for kind in ("sleep", "spin", "deadlock")}
    for kind, job in hung.items():
        stall = until(lambda: [f for f in ask("show", job)["findings"] if f["kind"] == "stall"], 3)[0]  # noqa: B023
        delay = datetime.datetime.fromisoformat(stall["time"]).timestamp() - Path(f"{kind}-9999.began").stat().st_mtime
        print(f"hang ({kind}): reported after {delay:.0f} s. {stall['summary']}", flush=True)
    trainmedic("cancel", hung.pop("spin"))
    healthy = {kind: submit(kind, PAUSE_SECONDS) for kind in (*PAUSES, "suspended", "sleep", "spin")}
    for kind, job in healthy.items():
        trainmedic("wait", job)
        shown = ask("show", job)
        print(f"pause ({kind}): {shown['state']}, findings: {[finding['kind'] for finding in shown['findings']]}")
    for kind, job in hung.items():
        trainmedic("wait", job)
        attempt = ask("show", job)["attempts"][0]
        delay = (
            datetime.datetime.fromisoformat(attempt["ended"]).timestamp() - Path(f"{kind}-9999.began").stat().st_mtime
        )
        print(f"hang ({kind}): stopped after {delay:.0f} s as {attempt['diagnosis']['category']}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("trainings", "pauses"):
        with home():
            {"trainings": trainings, "pauses": pauses}[name]()
