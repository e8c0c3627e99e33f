"""Who gets which devices, and why the others wait."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ...text.language import Text
from ...text.sentences import waiting as say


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
        if len(unblocked) >= claim.needs:
            shares[claim.job] = chosen = [uuid for uuid in claim.pool if uuid in unblocked[: claim.needs]]
            left -= set(chosen)
        elif len(claim.pool) < claim.needs:
            shares[claim.job] = say.TOO_FEW_SOUND_GPUS(needs=claim.needs, sound=len(claim.pool))
        else:
            ahead = next((blocked[uuid] for uuid in claim.pool if uuid in blocked), None)
            turn = say.BEHIND_JOB(ahead=ahead) if ahead else Text()
            shares[claim.job] = say.TOO_FEW_FREE_GPUS(needs=claim.needs, free=len(usable), turn=turn)
            blocked |= dict.fromkeys(claim.pool, claim.job)
    return shares
