"""The setting to change for each cause."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...exporters.protocol.arguments import merge
from ...exporters.protocol.records import Adjustment
from ..model.cause import Cause
from ..model.decision import Change
from ..model.plan import Plan, reaches_script
from ..model.verdict import MemoryPressure
from ..observe import knobs
from ..text.formats import Text, join
from . import knob_edits
from .situation import CannotError, Situation

_STRANGER_SECONDS = 60.0
_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"


class Remedy(NamedTuple):
    plan: Plan
    words: Text = Text()  # completes "Restarting with ..."
    changes: tuple[Change, ...] = ()
    wait: float = 0.0


def _changed(plan: Plan, *changes: tuple[Change, Text]) -> Remedy:
    parts = [
        Text(f"{label.en} {c.new} (was {c.old})", f"{label.get('zh')} {c.new}（原为 {c.old}）") for c, label in changes
    ]
    return Remedy(plan, join(parts, " and ", "、"), tuple(change for change, _ in changes))


def _round(number: float) -> float:
    return float(f"{number:.4g}")


def scale_rate(situation: Situation, plan: Plan, factor: float) -> Remedy:
    outcome, label = situation.last.outcome, Text("learning rate", "学习率")
    if any(past.outcome.has_probe for past in situation.attempts) or plan.by_hand:
        scale, rate = plan.lr_scale * factor, outcome.learning_rate
        if not rate:
            label, rate = Text("learning rate factor", "学习率系数"), plan.lr_scale
        change = Change("learning_rate", _round(rate), _round(rate * factor))
        return _changed(replace(plan, lr_scale=scale), (change, label))
    found = knobs.find(situation.knobs, knobs.LEARNING_RATE, situation.spec.knobs.get("lr"))
    if plan.checkpoint or not found or not reaches_script(situation.spec.command, plan.script):
        raise CannotError(
            Text(
                "The probe did not load in this job, so a lower learning rate cannot be put in force. "
                "Lower it yourself, in the optimizer state of any checkpoint too.",
                "探针未能在此任务中加载，无法让更低的学习率生效。请自行调低，包括检查点中优化器状态里的学习率。",
            )
        )
    lower = _round(found[0].value * factor)
    return _changed(knob_edits.set_value(plan, found, lower), (Change("learning_rate", found[0].value, lower), label))


def _divergence(situation: Situation, plan: Plan) -> Remedy:
    last, rule = situation.last, situation.rule
    step = last.outcome.facts.bad_step
    if last.outcome.facts.outlier:  # one rank's data or device, which a lower rate would only hide
        return Remedy(plan)
    repeats = [past.outcome.facts for past in situation.attempts[-3:]]
    at_once = (
        step is not None
        and step == last.outcome.first_step
        and not (last.plan.checkpoint or plan.checkpoint or plan.set_aside)
    )
    if at_once or (len(repeats) == 3 and all(f.sudden and f.bad_step == step for f in repeats)):
        raise CannotError(
            Text(
                f"The NaN comes at step {step} whatever the learning rate. Look at that step's data, or at fp16 overflow.",
                f"无论学习率多少，NaN 都出现在第 {step} 步。请检查该步的数据，或是否存在 fp16 溢出。",
            )
        )
    if (
        plan.lr_scale != 1
        and plan.run in (None, last.plan.run or plan.run)
        and last.outcome.last_step is not None
        and Adjustment.LR_SCALE not in last.outcome.applied
    ):
        raise CannotError(
            Text(
                "The probe never saw the lower learning rate in force, so lowering it again would change nothing.",
                "探针没有看到更低的学习率生效，再次调低也不会有效果。",
            )
        )
    if plan.lr_scale * rule.factor < rule.min_lr_scale:
        raise CannotError(
            Text(
                f"The learning rate is already down to {plan.lr_scale:.3g} of the original, its floor (min_lr_scale).",
                f"学习率已降到原值的 {plan.lr_scale:.3g}，达到下限（min_lr_scale）。",
            )
        )
    return scale_rate(situation, plan, rule.factor)


def _gpu_oom(situation: Situation, plan: Plan) -> Remedy:
    memory = situation.last.outcome.facts.memory
    if memory == MemoryPressure.STRANGER:
        words = Text("the same settings, as other processes hold the device", "设置不变（显存被其他进程占用）")
        return Remedy(plan, words, wait=_STRANGER_SECONDS)
    if memory != MemoryPressure.FRAGMENTED or _ALLOCATOR in plan.env:
        return _smaller_batch(situation, plan)
    plan = replace(plan, env={**plan.env, _ALLOCATOR: "expandable_segments:True"})
    allocator = _changed(plan, (Change(_ALLOCATOR, "default", plan.env[_ALLOCATOR]), Text(_ALLOCATOR)))
    try:
        batch = _smaller_batch(situation, plan)
    except CannotError:
        return allocator
    return Remedy(batch.plan, join([batch.words, allocator.words], " and ", "、"), batch.changes + allocator.changes)


def _smaller_batch(situation: Situation, plan: Plan) -> Remedy:
    spec, tiers = situation.spec, situation.knobs
    own = spec.knobs.get("micro_batch")
    named_micro = knobs.find(tiers[:1], knobs.MICRO_BATCH, own)
    micro = (
        named_micro
        or knobs.find(tiers[:1], knobs.BATCH, own)
        or knobs.find(tiers, knobs.MICRO_BATCH + knobs.BATCH, own)
    )
    if not micro or not reaches_script(spec.command, plan.script):
        raise CannotError(
            Text(
                "No batch size setting was found to lower. Name it under [knobs] in a job file.",
                "没有找到可以调小的 batch size 设置。请在任务文件的 [knobs] 中指定。",
            )
        )
    size = int(micro[0].value)
    # An odd size cannot be halved exactly: its smallest divisor keeps the product.
    divisor = next((d for d in range(2, min(size, 10_000) + 1) if size % d == 0), 0)
    if not divisor or size // divisor < situation.rule.min_micro_batch:
        raise CannotError(
            Text(
                f"The micro-batch ({micro[0].label()}) is {size} and cannot go lower.",
                f"单卡 batch（{micro[0].label()}）已是 {size}，无法再减小。",
            )
        )
    plan = knob_edits.set_value(replace(plan, batch_changed=True), micro, size // divisor)
    smaller = Change(micro[0].label(), size, size // divisor), Text(micro[0].label())
    if steps := knobs.find(tiers, knobs.ACCUMULATION, spec.knobs.get("accumulation")):
        count = int(steps[0].value)
        more = Change(steps[0].label(), count, count * divisor), Text(steps[0].label())
        return _changed(knob_edits.set_value(plan, steps, count * divisor), smaller, more)
    # Megatron and DeepSpeed derive the accumulation from a global batch that is given beside the micro-batch.
    if knobs.find(tiers, knobs.GLOBAL_BATCH + (knobs.BATCH[:2] if named_micro and not own else ())):
        return _changed(plan, smaller)
    if spec.allow_batch_change:
        remedy = _changed(plan, smaller)
        note = Text(f", which divides the global batch by {divisor}", f"（全局 batch 因此变为 1/{divisor}）")
        return remedy._replace(words=join([remedy.words, note], ""))
    raise CannotError(
        Text(
            f"Lowering {micro[0].label()} would change the global batch, as no gradient accumulation setting was "
            "found. Allow that with --allow-batch-change, or name the setting under [knobs] in a job file.",
            f"没有找到梯度累积设置，调小 {micro[0].label()} 会改变全局 batch。"
            "可用 --allow-batch-change 允许这样做，或在任务文件的 [knobs] 中指定该设置。",
        )
    )


def _fewer_workers(situation: Situation, plan: Plan) -> Remedy:
    workers = situation.last.outcome.workers
    if workers < 2:
        return Remedy(plan)
    change = Change("dataloader_workers", workers, workers // 2)
    return _changed(replace(plan, max_workers=workers // 2), (change, Text("DataLoader workers", "DataLoader 进程数")))


def _fd_limit(situation: Situation, plan: Plan) -> Remedy:
    soft, hard = situation.machine.open_files
    soft, most = plan.open_files or soft, min(hard if hard > 0 else 1 << 20, 1 << 20)
    if soft >= most:
        return _fewer_workers(situation, plan)
    return _changed(replace(plan, open_files=most), (Change("open_files", soft, most), Text("ulimit -n")))


def _port(situation: Situation, plan: Plan) -> Remedy:
    if not situation.spec.is_local and not situation.spec.script:
        return Remedy(plan)  # each attempt has a port of its own
    if (nodes := knobs.find(situation.knobs, ("nnodes", "num_machines", "num_nodes"))) and nodes[0].value > 1:
        return Remedy(plan, wait=10)  # the other nodes would still dial the old port
    port, given = situation.machine.free_port, knobs.find(situation.knobs, ("master_port", "main_process_port"))
    old = int(plan.env.get("MASTER_PORT") or (given[0].value if given else 29500))
    arguments = merge(plan.launcher_arguments, [f"--master_port={port}"])
    plan = replace(plan, env={**plan.env, "MASTER_PORT": str(port)}, launcher_arguments=arguments)
    return _changed(plan, (Change("master_port", old, port), Text("master port", "主端口")))


def _process_count(situation: Situation, plan: Plan) -> Remedy:
    devices, processes = situation.machine.devices, situation.last.outcome.world_size
    given = knobs.find(situation.knobs, ("nproc_per_node",))
    processes = int(given[0].value) if given and not plan.launcher_arguments else processes
    if not devices or processes <= devices:
        raise CannotError(
            Text(
                "There seem to be enough devices, so the script may be putting two ranks on one.",
                "无法确认进程数多于设备数；可能是脚本把两个 rank 放到了同一设备上。",
            )
        )
    plan = replace(plan, launcher_arguments=merge(plan.launcher_arguments, [f"--nproc_per_node={devices}"]))
    remedy = _changed(plan, (Change("nproc_per_node", processes, devices), Text("processes per node", "每节点进程数")))
    share = f"{devices}/{processes}"
    note = Text(f", which makes the global batch {share} of what it was", f"（全局 batch 因此变为原来的 {share}）")
    return remedy._replace(words=join([remedy.words, note], ""))


def _other_device(situation: Situation, plan: Plan) -> Remedy:
    outcome = situation.last.outcome
    if situation.spec.slurm:
        return _other_node(outcome.host, plan)
    used = [outcome.devices[rank] for rank in sorted(outcome.devices)]
    bad = outcome.faulty_device
    if bad in plan.gpus and bad:  # the queue finds the next
        plan = replace(plan, cordoned=[*plan.cordoned, bad], gpus=[uuid for uuid in plan.gpus if uuid != bad])
        words = Text(f"the next free device in place of {bad}", f"用下一个空闲设备替换 {bad}")
        return Remedy(plan, words, (Change("device", bad, None),))
    spare = next((uuid for uuid in situation.machine.idle_gpus if uuid not in (*used, *plan.cordoned)), None)
    if not bad or not spare or len(used) != outcome.world_size:
        raise CannotError(
            Text(
                f"It would land on the same device{f' ({bad})' if bad else ''}: no idle GPU is known to replace it.",
                f"重启后仍会使用同一设备{f'（{bad}）' if bad else ''}：没有可替换的空闲 GPU。",
            )
        )
    visible = ",".join(dict.fromkeys(spare if uuid == bad else uuid for uuid in used))
    plan = replace(plan, cordoned=[*plan.cordoned, bad], env={**plan.env, "CUDA_VISIBLE_DEVICES": visible})
    return _changed(plan, (Change("device", bad, spare), Text("device", "设备")))


def _other_node(host: str | None, plan: Plan) -> Remedy:
    if not host or host in plan.excluded:
        return Remedy(plan)
    words = Text(f"the node {host} excluded", f"排除节点 {host}")
    return Remedy(replace(plan, excluded=[*plan.excluded, host]), words, (Change("excluded_node", None, host),))


def _preempted(situation: Situation, plan: Plan) -> Remedy:
    if nodes := situation.last.outcome.facts.failed_nodes:
        words = Text(f"the same settings, avoiding {', '.join(nodes)}", f"设置不变，避开节点 {', '.join(nodes)}")
        return Remedy(replace(plan, avoided=nodes), words)
    return Remedy(plan)


def _storage(situation: Situation, plan: Plan) -> Remedy:
    written = [checkpoint for past in situation.attempts for checkpoint in past.checkpoints]
    folder = os.path.dirname(written[-1].path) if written else situation.spec.cwd
    size = max((sum(file.size for file in checkpoint.files) for checkpoint in written), default=0)
    words = Text(f"the same settings, once {folder} takes writes again", f"设置不变，待 {folder} 恢复可写后启动")
    return Remedy(replace(plan, needs_space={folder: size}), words)


_REMEDIES: dict[Cause, Callable[[Situation, Plan], Remedy]] = {
    Cause.DIVERGENCE: _divergence,
    Cause.GPU_OOM: _gpu_oom,
    Cause.HOST_OOM: _fewer_workers,
    Cause.SHM_EXHAUSTED: _fewer_workers,
    Cause.FD_LIMIT: _fd_limit,
    Cause.PORT_IN_USE: _port,
    Cause.GPU_COUNT_MISMATCH: _process_count,
    Cause.GPU_HARDWARE: _other_device,
    Cause.STORAGE: _storage,
    Cause.PREEMPTED: _preempted,
}


def for_cause(category: Cause, situation: Situation, plan: Plan) -> Remedy:
    adjust = _REMEDIES.get(category) if situation.rule.adjust else None
    return adjust(situation, plan) if adjust else Remedy(plan)
