"""Who gets which devices, and why the others wait."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ...text.formats import Text


class Claim(NamedTuple):
    job: int
    needs: int
    pool: Sequence[str]  # the UUIDs that it may use
    priority: int = 0
    had: Sequence[str] = ()  # what is left of its last attempt's
    is_restart: bool = False


def share_out(claims: Iterable[Claim], free: Collection[str]) -> dict[int, list[str] | Text]:
    """In strict order, so that small jobs cannot starve a large one. A claim blocks only what it could use."""
    left, blocked = set(free), dict[str, int]()
    shares: dict[int, list[str] | Text] = {}
    for claim in sorted(claims, key=lambda claim: (not claim.is_restart, -claim.priority, claim.job)):
        usable = sorted((uuid for uuid in claim.pool if uuid in left), key=lambda uuid: uuid not in claim.had)
        unblocked = [uuid for uuid in usable if uuid not in blocked]
        gpus = f"{claim.needs} GPU{'s' * (claim.needs > 1)}"
        if len(unblocked) >= claim.needs:
            shares[claim.job] = chosen = [uuid for uuid in claim.pool if uuid in unblocked[: claim.needs]]
            left -= set(chosen)
        elif len(claim.pool) < claim.needs:
            shares[claim.job] = Text(
                f"needs {gpus}, and all but {len(claim.pool)} are cordoned or missing",
                f"需要 {claim.needs} 个 GPU，但除 {len(claim.pool)} 个外都已被隔离或不可见",
            )
        else:
            ahead = next((blocked[uuid] for uuid in claim.pool if uuid in blocked), None)
            turn = Text(f", behind job {ahead}", f"，排在任务 {ahead} 之后") if ahead else Text()
            shares[claim.job] = Text(
                f"needs {gpus}, {len(usable)} free{turn.en}",
                f"需要 {claim.needs} 个 GPU，空闲 {len(usable)} 个{turn.zh}",
            )
            blocked |= dict.fromkeys(claim.pool, claim.job)
    return shares
