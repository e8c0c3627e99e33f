"""Verdicts on a script that did not go on from its checkpoint."""

from ..language import Text

THEN_RESTART = Text("Then: trainmedic restart JOB", "然后运行：trainmedic restart JOB")
COUNTER_RESET = Text(
    "The script loaded the weights of {path}, but counts its steps from 0 again. It was stopped before it could "
    "save over its later checkpoint.",
    "脚本加载了 {path} 的权重，但步数又从 0 开始。为避免覆盖更新的检查点，已在保存之前将其停止。",
)
RESTORE_THE_COUNTER = Text("Make it restore its step or epoch from the checkpoint.", "请让脚本从检查点恢复步数或轮数。")
RETRAINED = Text(
    "A run that had already finished loaded its own last weights, and trained on past its end. It was stopped "
    "before that could falsify its result.",
    "一次已经完成的训练加载了自己最后的权重，并在终点之后继续训练。为避免结果失真，已将其停止。",
)
SKIP_FINISHED_RUNS = Text(
    "Make the script restore its step or epoch from the checkpoint, or skip the runs that have finished.",
    "请让脚本从检查点恢复步数或轮数，或跳过已完成的训练。",
)
HANDED_ON = Text(
    "The script gave {path} to another of its runs than the one that wrote it. It was stopped before that could "
    "falsify a result.",
    "脚本把 {path} 用到了另一次训练上。为避免结果失真，已将其停止。",
)
LET_EACH_RUN_RESUME = Text(
    "Let each run look for its own checkpoint, and give --resumes-itself.",
    "请让每次训练各自查找检查点，并加上 --resumes-itself。",
)
NOT_RESUMED = Text(
    "The script began to train without the weights of {path}, so it was stopped before it could overwrite its "
    "checkpoints.",
    "脚本没有加载 {path} 的权重就开始了训练，为避免覆盖检查点已将其停止。",
)
GIVE_RESUME_ARGUMENTS = Text(
    "Give the arguments that make it resume: trainmedic restart JOB --resume-with '...'. If it does load the file, "
    "see whether strict=False hides keys that match nothing.",
    "请提供正确的续训参数：trainmedic restart JOB --resume-with '...'。如果脚本确实加载了该文件，请检查 "
    "strict=False 是否掩盖了不匹配的键。",
)
CANNOT_LOAD = Text(
    "The script cannot load its own checkpoint, {path} ({error}). Its training is not at fault, and the file is "
    "unharmed.",
    "脚本无法加载自己保存的检查点 {path}（{error}）。训练代码本身没有问题，文件也完好。",
)
MATCH_LOADING_TO_SAVING = Text("Make its loading code agree with what it saves.", "请让加载代码与保存的内容保持一致。")
WEIGHTS_ONLY = Text(
    "Since torch 2.6, torch.load refuses objects such as argparse.Namespace. For a file that the job wrote itself, "
    "pass weights_only=False.",
    "从 torch 2.6 起，torch.load 默认拒绝 argparse.Namespace 等对象。对任务自己写的文件，可传入 weights_only=False。",
)
