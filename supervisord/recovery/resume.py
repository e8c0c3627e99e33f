"""Choosing the checkpoint to go on from, and how the script is told."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from trainmedic.supervisord.recovery import ledger
from trainmedic.supervisord.recovery.ledger import Checkpoint
from trainmedic.supervisord.recovery.plan import Plan, reaches_script
from trainmedic.supervisord.recovery.situation import CannotError, Situation
from trainmedic.supervisord.text import Text


def _written(situation: Situation) -> list[Checkpoint]:
    return [
        checkpoint
        for past in situation.attempts
        for checkpoint in past.checkpoints
        if checkpoint.kind != ledger.INHERITED
    ]


def _line(situation: Situation) -> list[Checkpoint]:
    """The checkpoints that the last attempt descends from or wrote, oldest first."""
    line: list[Checkpoint] = []
    for past in situation.attempts:
        start = past.plan.checkpoint
        line = [checkpoint for checkpoint in line if start and checkpoint.time <= start.time]
        line += past.checkpoints
    return line


def _candidates(situation: Situation) -> list[Checkpoint]:
    line = ledger.of_best_kind(_line(situation))
    whole = {(checkpoint.path, checkpoint.time) for checkpoint in situation.whole}
    sound = (ledger.HEALTHY, ledger.UNSTABLE)
    return [c for c in line if c.health in sound and (c.path, c.time) in whole]


def choose(situation: Situation) -> Checkpoint | None:
    candidates, last = _candidates(situation), situation.last
    if last.outcome.category == "divergence":
        candidates = [checkpoint for checkpoint in candidates if checkpoint.health == ledger.HEALTHY]
        # Twice from one checkpoint with no calm stretch to show for it: the trouble is older than it.
        tries = [past.plan.checkpoint for past in situation.attempts[-2:] if past.outcome.category == "divergence"]
        if len(candidates) > 1 and tries == [candidates[-1]] * 2:
            return candidates[-2]
    return candidates[-1] if candidates else None


def check_possible(situation: Situation) -> None:
    """A restart must not destroy work: starting over would overwrite what the job has saved."""
    spec, written = situation.spec, _written(situation)
    example = next((c.path for c in reversed(written)), None) or next(iter(situation.unseen), None)
    if example is None or spec.resumes_itself or (not spec.resume_with and any(c.framework for c in written)):
        return
    if not spec.resume_with:
        raise CannotError(
            f"The job wrote checkpoints ({example}), and starting over could overwrite them. To let it resume, "
            "give --resume-with '--resume {checkpoint}' (in your script's words) or --resumes-itself.",
            f"任务已写入检查点（{example}），从头开始可能会覆盖它们。"
            "如需自动续训，请提供 --resume-with '--resume {checkpoint}'（按脚本的参数写法）或 --resumes-itself。",
        )
    if not written and "{" in spec.resume_with:
        raise CannotError(
            f"The job seems to have saved {example}, but the probe did not see that. Name its checkpoints "
            "with --checkpoints GLOB.",
            f"任务似乎保存了 {example}，但探针没有观察到。请用 --checkpoints GLOB 指明检查点的位置。",
        )
    if not reaches_script(spec.command, situation.last.outcome.script or situation.last.plan.script):
        raise CannotError(
            "The probe did not load, so the resume arguments cannot reach a script inside `sh -c`. "
            "Run the script directly, or use --resumes-itself.",
            "探针未加载，续训参数无法传给 `sh -c` 中的脚本。请直接运行脚本，或使用 --resumes-itself。",
        )


def not_visible(path: str, hosts: Sequence[str]) -> Text:
    return Text(
        f"The checkpoint {path} is not visible on {', '.join(hosts)}, so the job cannot resume by itself. Save to a "
        "disk that all hosts share, or copy it to the same path on each and run `trainmedic restart JOB`.",
        f"{', '.join(hosts)} 上看不到检查点 {path}，任务无法自动续训。请保存到所有主机共享的磁盘，"
        "或把它复制到各主机的相同路径后运行 `trainmedic restart JOB`。",
    )


def plan_resume(situation: Situation, plan: Plan) -> Plan:
    check_possible(situation)
    spec, chosen = situation.spec, choose(situation)
    for path, hosts in situation.hosts_without.items():
        if chosen is None or chosen.path == path:
            said = not_visible(path, hosts)
            raise CannotError(said.en, said.zh)
    was_sound = [c for c in ledger.of_best_kind(_line(situation)) if c.health in (ledger.HEALTHY, ledger.CORRUPT)]
    if chosen is None and was_sound and not (spec.resumes_itself and situation.last.outcome.category != "divergence"):
        raise CannotError(
            f"No sound checkpoint is left ({was_sound[-1].path} is gone or damaged), and starting over "
            "would lose the work silently. `trainmedic restart JOB --from-scratch` does that on purpose.",
            f"没有可用的检查点（{was_sound[-1].path} 已丢失或损坏），从头开始会悄悄丢掉已有进度。"
            "如确需重来，请用 `trainmedic restart JOB --from-scratch`。",
        )
    bad = (ledger.POISONED, ledger.PARTIAL, ledger.CORRUPT)
    diverged = situation.last.outcome.category == "divergence"
    later = [c for c in _line(situation) if (chosen is None or c.time > chosen.time) and (diverged or c.health in bad)]
    plan = replace(plan, checkpoint=chosen, set_aside=paths_of(later, chosen))
    if chosen is None:
        return replace(plan, resume_arguments=_arguments(spec.resume_with, None) if situation.unseen else [])
    if chosen.kind == ledger.INHERITED:  # back in its place, the user's own command finds it
        return plan
    in_framework = bool(chosen.framework) and not spec.resume_with and not spec.resumes_itself
    return replace(plan, resume_arguments=_arguments(spec.resume_with, chosen), resume_in_framework=in_framework)


def paths_of(checkpoints: list[Checkpoint], keeping: Checkpoint | None) -> list[str]:
    paths = []
    for checkpoint in checkpoints:
        inside = [file.path for file in checkpoint.files if ledger.is_under(file.path, checkpoint.path)]
        paths += [checkpoint.path, *(file.path for file in checkpoint.files if file.path not in inside)]
    needed = [file.path for file in keeping.files] if keeping else []
    return [path for path in dict.fromkeys(paths) if not any(ledger.is_under(file, path) for file in needed)]


def _arguments(template: str | None, checkpoint: Checkpoint | None) -> list[str]:
    words = shlex.split(template or "")
    if checkpoint:
        folder, name = os.path.split(checkpoint.path)
        values = {
            "checkpoint": checkpoint.path,
            "checkpoint_dir": folder,
            "checkpoint_name": name,
            "step": checkpoint.step,
        }
        for placeholder, value in values.items():
            words = [word.replace(f"{{{placeholder}}}", str(value)) for word in words]
    return words


def plan_fresh_start(situation: Situation, plan: Plan) -> Plan:
    return replace(plan, set_aside=paths_of([c for c in _line(situation) if c.kind != ledger.INHERITED], None))
