"""A restart may touch only the run that failed. Where it could not be kept to that run, there is none."""

from collections.abc import Sequence

from ...exporters.protocol.checkpoints import Framework
from ..model.decision import Change
from ..model.plan import Plan
from ..model.run import Run, RunState
from ..text.formats import Text
from . import lineage
from .situation import CannotError, Situation

_SHARED = ("master_port", "open_files", "device", "excluded_node", "dataloader_workers", "PYTORCH_CUDA_ALLOC_CONF")


def check(situation: Situation, plan: Plan, changes: Sequence[Change]) -> None:
    run = lineage.failed(situation.attempts)
    if run is None:
        return
    cut_short = [each for each in situation.last.outcome.runs if each.state == RunState.UNFINISHED]
    if run.is_concurrent and len(cut_short) > 1 and plan.checkpoint and not situation.spec.resumes_itself:
        raise CannotError(
            Text(
                "Several runs were training at once, and only one of them could be resumed. Submit each as a job of its "
                "own, or let each find its own checkpoint and give --resumes-itself.",
                "当时有多次训练在同时进行，而只能让其中一次续训。"
                "请把它们分别提交为任务，或让各自查找检查点并加上 --resumes-itself。",
            )
        )
    _check_handover(run, plan)
    _check_paths(situation, run, plan)
    if not plan.by_hand:
        _check_changes(situation, run, changes)


def _check_handover(run: Run, plan: Plan) -> None:
    is_by_folder = plan.checkpoint is not None and plan.checkpoint.framework == Framework.TRANSFORMERS
    if run.is_trial and (plan.resume_arguments or (plan.resume_in_framework and not is_by_folder)):
        raise CannotError(
            Text(
                "The script trains several models in one process, and the others would be handed this one's checkpoint. "
                "Let each look for its own and give --resumes-itself, or start each as a process of its own.",
                "脚本在一个进程中训练多个模型，其他模型也会拿到这个检查点。"
                "请让它们各自查找检查点并加上 --resumes-itself，或为每个模型单独启动进程。",
            )
        )


def _check_paths(situation: Situation, run: Run, plan: Plan) -> None:
    if not plan.checkpoint or not plan.checkpoint.is_own:
        return
    own = {checkpoint.run for checkpoint in lineage.written(situation.attempts, run.id)}
    needed = {file.path for file in plan.checkpoint.files if file.is_part}
    for checkpoint in (checkpoint for past in situation.attempts for checkpoint in past.checkpoints):
        if checkpoint.run not in own and checkpoint.is_own and any(file.path in needed for file in checkpoint.files):
            raise CannotError(
                Text(
                    f"Another of the command's runs saves to {plan.checkpoint.path} too, and would read or replace this "
                    "run's checkpoint. Give each run a folder of its own, or submit the failed one by itself.",
                    f"命令中的另一次训练也保存到 {plan.checkpoint.path}，会读取或覆盖本次训练的检查点。"
                    "请为每次训练使用单独的目录，或单独提交失败的那一次。",
                )
            )


def _check_changes(situation: Situation, run: Run, changes: Sequence[Change]) -> None:
    own = [change for change in changes if change.setting not in _SHARED]
    siblings = [each for each in lineage.others(situation.attempts, run.id) if each.script == run.script]
    compares_rates = run.sweeps_rate or any(each.lr != run.lr and each.program != run.program for each in siblings)
    if (own and run.is_trial) or (compares_rates and any(change.setting == "learning_rate" for change in own)):
        raise CannotError(
            Text(
                f"This run seems to be one trial of a sweep, and another {own[0].setting} would falsify its result.",
                f"本次训练似乎是参数搜索中的一次试验，修改 {own[0].setting} 会使其结果失真。",
            )
        )
