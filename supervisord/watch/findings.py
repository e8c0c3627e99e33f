"""What is worth saying about a running attempt, short of stopping it."""

from collections.abc import Iterator

from ...exporters.protocol.records import Adjustment, Hello
from ..model.attempt import Outcome
from ..model.cause import Cause
from ..model.finding import Finding, FindingKind
from ..model.plan import Plan
from ..model.run import RunState
from ..observe import gradient_outlier, knobs
from ..observe.observation import MOST_RANKS, Observation
from ..observe.rank import Rank
from ..observe.stall_clock import StallClock
from ..text.formats import Text, printable
from ..text.masking import mask
from . import stack_summary, stall

_RECOVERY_STEPS = 10
_RECOVERY_SECONDS = 300.0


def find(seen: Observation, plan: Plan, seconds: float) -> Iterator[Finding]:
    yield from _unstable(seen)
    if seen.has_too_many_ranks:
        summary = Text(f"Only the first {MOST_RANKS:,} ranks are followed.", f"只跟踪前 {MOST_RANKS:,} 个 rank。")
        yield Finding("ranks", FindingKind.TOO_MANY_RANKS, summary)
    for part, error in list(seen.faults.items()):
        said = printable(mask(error))
        summary = Text(
            f"The probe switched off its part for {part} after an error, and left the job alone: {said}",
            f"探针的 {part} 部分出错后已关闭，任务不受影响：{said}",
        )
        yield Finding(f"fault {part}", FindingKind.PROBE_FAULT, summary)
    if seen.stepping and not any(rank.pid for rank in seen.ranks.values()) and seconds > 10:
        summary = Text(
            "The probe did not load (a container, python -I, or a wrapper that replaces PYTHONPATH), so "
            "progress is read from the output.",
            "探针未加载（容器、python -I，或包装脚本覆盖了 PYTHONPATH），进度改从输出中读取。",
        )
        yield Finding("absent", FindingKind.PROBE_ABSENT, summary)
    hello = next((rank.hello for rank in seen.stepping), Hello())
    if seen.built_rate and (given := knobs.find_in_words(hello.arguments, knobs.LEARNING_RATE)):
        name, ratio = given[0].name, seen.built_rate / given[0].value
        if abs(ratio - 1) > 0.01:
            summary = Text(
                f"The optimizer's learning rate is {seen.built_rate:g}, which is {ratio:.3g} times {name} "
                f"{given[0].value:g}. The script may scale it by the batch size.",
                f"优化器的学习率为 {seen.built_rate:g}，是 {name} {given[0].value:g} 的 {ratio:.3g} 倍，"
                "脚本可能按 batch size 做了缩放。",
            )
            yield Finding("built", FindingKind.LEARNING_RATE_SCALED, summary)
    has_run = any(rank.last.step != rank.first.step for rank in _training(seen, plan))
    if (
        plan.lr_scale != 1
        and has_run
        and Adjustment.LR_SCALE not in seen.applied
        and (seen.has_probe_steps or seconds > 10)
    ):
        summary = Text(
            "The lower learning rate is not in force: the probe cannot reach this job's optimizer.",
            "更低的学习率没有生效：探针无法作用于此任务的优化器。",
        )
        yield Finding("lr", FindingKind.ADJUSTMENT_NOT_APPLIED, summary, alerts=True)


def _training(seen: Observation, plan: Plan) -> list[Rank]:
    """The ranks that have come to the run that the attempt is for."""
    return [rank for rank in seen.stepping if plan.run in (None, rank.last.run or plan.run)]


def _unstable(seen: Observation) -> Iterator[Finding]:
    warning = next((rank.climb.warning for rank in seen.stepping if rank.climb.warning), None)
    if warning and not gradient_outlier.find(seen) and not any(run.is_trial for run in seen.runs.all()):
        name = Text("loss", "损失") if warning.is_of_loss else Text("gradient norm", "梯度范数")
        _, since, was, step, now = warning
        summary = Text(
            f"The {name.en} has climbed from {was:.3g} at step {since} to {now:.3g} at step {step}, and is still "
            "rising. The learning rate may be too high: `trainmedic restart JOB --lr-scale 0.5` halves it.",
            f"{name.zh}从第 {since} 步的 {was:.3g} 升到第 {step} 步的 {now:.3g}，且仍在上升。"
            "学习率可能过高：可用 `trainmedic restart JOB --lr-scale 0.5` 将其减半。",
        )
        yield Finding("unstable", FindingKind.UNSTABLE_GRADIENTS, summary, alerts=True)


def of_stall(seen: Observation, clock: StallClock) -> Finding | None:
    return stall_now(seen, clock) if stall.is_worth_a_warning(seen, clock) else None


def stall_now(seen: Observation, clock: StallClock) -> Finding:
    found = stall.explain(seen, clock)
    return Finding(
        f"stall {seen.step}",
        FindingKind.STALL,
        found.summary,
        found.rank,
        True,
        found.evidence,
        stack_summary.groups(clock.ranks),
    )


def has_recovered(seen: Observation, plan: Plan, previous: Outcome, seconds: float) -> bool:
    """Training calmly beyond the step at which the last attempt failed."""
    ranks, step = seen.stepping, seen.step
    if step is None:
        return seconds > _RECOVERY_SECONDS and not seen.ranks
    if not _training(seen, plan):
        return any(
            run.id == plan.run and run.state == RunState.FINISHED and not run.has_diverged for run in seen.runs.all()
        )
    first = min(rank.first.step or 0 for rank in ranks)
    failed_at = max(previous.facts.bad_step or previous.last_step or 0, first)
    # At half the rate, the same instability takes longer to show.
    margin = max(_RECOVERY_STEPS, failed_at - first if previous.category == Cause.DIVERGENCE else 0)
    return step >= failed_at + margin and all(rank.last.is_calm for rank in ranks)
