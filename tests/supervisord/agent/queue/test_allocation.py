"""The queue's order."""

from hypothesis import given
from hypothesis import strategies as st

from trainmedic.supervisord.agent.queue.allocation import Claim, share_out

GPUS = list("abcdefgh")


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 2)), max_size=12), st.sets(st.sampled_from(GPUS)))
def test_no_device_goes_twice_and_nobody_overtakes(wishes, free):
    claims = [Claim(job, needs, GPUS, priority) for job, (needs, priority) in enumerate(wishes, 1)]
    shares = share_out(claims, free)
    given_out = [uuid for answer in shares.values() if isinstance(answer, list) for uuid in answer]
    assert len(set(given_out) & free) == len(given_out)
    order = [claim for claim in sorted(claims, key=lambda c: (-c.priority, c.job)) if claim.needs <= len(GPUS)]
    served = [isinstance(shares[claim.job], list) for claim in order]
    assert served == sorted(served, reverse=True)
    assert len(given_out) == sum(claim.needs for claim in order[: sum(served)])
    assert all(claim.needs > len(free) - len(given_out) for claim in order[sum(served) :][:1])
