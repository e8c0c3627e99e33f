"""The verdict on a divergence that the probe has seen."""

from ...exporters.protocol.records import Step
from ..model.cause import Cause, Confidence
from ..model.verdict import Diagnosis, Evidence, Facts, quote
from ..observe import divergence, gradient_outlier
from ..observe.observation import Observation
from ..text.formats import Text, join
from .explanations import plain


def _describe(record: Step) -> Evidence:
    named = (("loss", record.loss), ("gradient norm", record.grad_norm), ("learning rate", record.lr))
    numbers = ", ".join(f"{name} {value:.4g}" for name, value in named if value is not None)
    if record.rank is None:  # from a progress line
        return quote("output", None, numbers if record.step is None else f"step {record.step}: {numbers}")
    return quote("probe", None, f"rank {record.rank}, step {record.step}: {numbers}")


def of_divergence(diverged: divergence.Divergence, seen: Observation, aftermath: Diagnosis | None) -> Diagnosis:
    rank, bad, (safe, _) = diverged.rank, diverged.bad_step, divergence.last_safe(seen)
    if bad is not None and diverged.sudden:
        summary = Text(
            f"The loss or its gradient became NaN or infinite at step {bad}, with no climb before it.",
            f"损失或梯度在第 {bad} 步突然变为 NaN 或无穷大。",
        )
    else:
        since = (
            Text(f"after step {safe:.0f}", f"在第 {safe:.0f} 步之后")
            if safe >= 0
            else Text("from the start", "从一开始就")
        )
        end = Text(f"the loss was NaN or infinite at step {bad}", f"第 {bad} 步损失变为 NaN 或无穷大")
        if bad is None:
            end = Text(f"was still blowing up at step {rank.last.step}", f"到第 {rank.last.step} 步仍在发散")
        summary = Text(
            f"The gradient norm climbed {since.en}, and {end.en}.", f"梯度范数{since.zh}持续上升，{end.zh}。"
        )
    records = [record for record in (rank.last_calm or rank.first, rank.last_finite, rank.last) if record]
    evidence = [*dict.fromkeys(map(_describe, records)), *(aftermath.evidence[:1] if aftermath else ())]
    if outlier := gradient_outlier.find(seen):
        number = outlier[0].number
        whose = Text(
            f"Rank {number}'s own gradient was far above the others'.", f"Rank {number} 自身的梯度远大于其他 rank。"
        )
        advice = Text(
            f"Look at rank {number}'s data and device, not at the learning rate.",
            f"请检查 rank {number} 的数据和设备，而不是学习率。",
        )
        summary, facts = join([summary, whose]), Facts(bad_step=bad, outlier=True)
        return plain(Cause.DIVERGENCE, Confidence.HIGH, summary, number, (advice,), tuple(evidence), facts=facts)
    return plain(
        Cause.DIVERGENCE,
        Confidence.HIGH if bad is not None or diverged.certain else Confidence.MEDIUM,
        summary,
        evidence=tuple(evidence),
        knock_on=aftermath.knock_on if aftermath else Text(),
        facts=Facts(bad_step=bad, sudden=diverged.sudden),
    )
