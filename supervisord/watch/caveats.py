"""What must be said about a run even if the command succeeds."""

from collections.abc import Iterator, Sequence

from ...exporters.protocol.runs import Proof, program_of
from ..model.checkpoint import Checkpoint, CheckpointHealth
from ..model.finding import Finding, FindingKind
from ..model.plan import Plan
from ..model.run import Run, RunState
from ..text.formats import Text, join, printable
from ..text.masking import mask

_MOST = 10  # of one kind: a large sweep has many bad trials


def label(run: Run, runs: Sequence[Run]) -> Text:
    if len(runs) == 1 and not run.is_one_of_several:
        return Text("The run", "本次训练")
    name = printable(mask(run.name)) + (f", learning rate {run.lr:g}" if run.is_trial and run.lr else "")
    return Text(f"The run `{name}`", f"训练 `{name}` ")


def while_running(runs: Sequence[Run]) -> Iterator[Finding]:
    for run in [run for run in runs if run.has_diverged and run.is_one_of_several][:_MOST]:
        who = label(run, runs)
        summary = Text(
            f"{who.en} has diverged. It seems to be one of several, so its program is left to go on.",
            f"{who.zh}已发散。它似乎是多次训练中的一次，因此不干预程序，让其继续运行。",
        )
        yield Finding(f"trial {run.id}", FindingKind.TRIAL_DIVERGED, summary, alerts=True)
    for run in [run for run in runs if run.worse and run.worse.is_severe and not run.has_diverged][:_MOST]:
        assert run.worse
        who, (since, best, peak, *_) = label(run, runs), run.worse
        summary = Text(
            f"{who.en} has lost what it had learnt: its loss was down to {best:.3g}, and has risen to {peak:.3g} since "
            f"step {since}. If that is not meant, `trainmedic restart JOB --lr-scale 0.5` goes back to before that.",
            f"{who.zh}的效果已经丢失：损失曾降到 {best:.3g}，从第 {since} 步起升到了 {peak:.3g}。"
            "如非有意，可用 `trainmedic restart JOB --lr-scale 0.5` 回退到此前。",
        )
        yield Finding(f"worse {run.id}", FindingKind.LOSS_WORSE, summary, alerts=True)


def at_the_end(runs: Sequence[Run], checkpoints: Sequence[Checkpoint]) -> Iterator[Finding]:
    """Of a command that succeeded."""
    for run in [run for run in runs if run.has_diverged or run.is_ruined][:_MOST]:
        who = label(run, runs)
        what = Text(f"{who.en} diverged.", f"{who.zh}已发散。")
        if run.worse and not run.has_diverged:
            since, best, peak, level, *_ = run.worse
            what = Text(
                f"{who.en} ended far worse than it once was: its loss was {best:.3g} until step {since}, rose to "
                f"{peak:.3g}, and ended at {level:.3g}.",
                f"{who.zh}结束时远差于此前的水平：到第 {since} 步为止损失为 {best:.3g}，"
                f"之后升到 {peak:.3g}，结束时为 {level:.3g}。",
            )
            good = [
                c
                for c in checkpoints
                if c.run == run.id and c.health == CheckpointHealth.HEALTHY and (c.step or 0) < since
            ]
            if good and run is runs[-1] and not run.is_trial:
                how = Text(
                    f"The checkpoint of step {good[-1].step} is held: "
                    "`trainmedic restart JOB --lr-scale 0.5` goes back to it.",
                    f"第 {good[-1].step} 步的检查点已保留，可用 `trainmedic restart JOB --lr-scale 0.5` 回退到它。",
                )
                what = join([what, how])
        yield Finding(f"ruined {run.id}", FindingKind.RUN_RUINED, what)
    unfinished = (RunState.FAILED, RunState.UNFINISHED)
    for run in [run for run in runs[:-1] if run.state in unfinished and not run.has_diverged][:_MOST]:
        who = label(run, runs)
        summary = Text(
            f"{who.en} was cut short at step {run.last_step}, and the command went on without it.",
            f"{who.zh}在第 {run.last_step} 步中断，命令跳过它继续执行了。",
        )
        yield Finding(f"failed {run.id}", FindingKind.RUN_FAILED, summary)


def of_resume(plan: Plan, proof: Proof | None, runs: Sequence[Run], has_ended: bool) -> Finding | None:
    """`has_ended` is for a command that succeeded."""
    if plan.checkpoint and has_ended and proof == Proof.WEIGHTS:
        return _of_unseen_count(plan.checkpoint, [run for run in runs if run.proof == proof])
    if not plan.checkpoint or not plan.checkpoint.is_own or not (proof == Proof.UNPROVEN or (has_ended and not proof)):
        return None
    is_target = [run for run in runs if run.program == program_of(plan.run or run.id)]
    if not proof and is_target and all(run.state == RunState.PREPARED for run in is_target):
        return None  # it had no step left
    path = plan.checkpoint.path
    summary = Text(
        f"Nothing proves that the script went on from {path}. If it replaces that checkpoint, the old one is kept.",
        f"无法证明脚本是从 {path} 续训的。如果它覆盖该检查点，旧文件会被保留。",
    )
    return Finding("unproven", FindingKind.RESUME_UNPROVEN, summary)


def _of_unseen_count(checkpoint: Checkpoint, resumed: Sequence[Run]) -> Finding:
    total = resumed[0].last_step if resumed else "?"
    summary = Text(
        f"The script went on from the weights of step {checkpoint.step}, and they have had {total} steps in all. If "
        "that is more than you meant, it counted from 0 again: no later save showed its step or epoch.",
        f"脚本从第 {checkpoint.step} 步的权重继续训练，累计 {total} 步。如果多于预期，说明它又从 0 开始计数："
        "之后的保存中没有看到步数或轮数。",
    )
    return Finding("unproven", FindingKind.RESUME_UNPROVEN, summary)


def of_kept(kept: dict[str, str]) -> Finding:
    (path, copy), more = next(iter(kept.items())), len(kept) - 1
    others = Text(f", with {more} more files", f"，另有 {more} 个文件") if more else Text()
    summary = Text(
        f"The restart replaced {path}. What it held before is kept as {copy}{others.en}.",
        f"重启后 {path} 被替换，原有内容保留在 {copy}{others.zh}。",
    )
    return Finding("kept", FindingKind.FILES_KEPT, summary)
