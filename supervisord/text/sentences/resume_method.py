"""How a job is resumed, and what a crash would cost."""

from ..language import Text

WITH_ARGUMENTS = Text("with `{arguments}`", "使用 `{arguments}`")
UNCHANGED = Text("with the command unchanged", "使用原命令")
THROUGH = Text("through {framework}'s own resume", "通过 {framework} 自带的续训功能")
WOULD_RESUME = Text(
    "After a crash, it goes on from its newest checkpoint, {how}.", "崩溃后将{how}，从最新的检查点续训。"
)
WOULD_TRY = Text(
    "After a crash, it goes on from its newest checkpoint, {how}. That was worked out from the script, and is proven "
    "before anything is overwritten.",
    "崩溃后将{how}，从最新的检查点续训。该方式由脚本推断而来，会在覆盖任何文件之前得到验证。",
)
WOULD_NOT_RESUME = Text("After a crash, it would not be restarted. {why}", "崩溃后不会自动重启。{why}")
ONLY_AN_ALERT = Text(
    "After a crash, you only get an alert: alert_only is set.", "崩溃后只会发送告警：已设置 alert_only。"
)
TRYING = Text("It is resumed {how}, which was worked out from the script.", "{how}续训，该方式由脚本推断而来。")
WRONG_GUESS = Text(
    "We tried to resume {how}, and the script did not go on from {path}.",
    "已尝试{how}续训，但脚本没有从 {path} 继续。",
)
ALL_TRIED = Text(
    "The script did not resume. We tried {tried}. Give the right arguments: `trainmedic restart JOB --resume-with "
    "'...'`.",
    "脚本未能续训。已尝试：{tried}。请提供正确的参数：`trainmedic restart JOB --resume-with '...'`。",
)
NO_CHECKPOINT = Text(
    "It has trained for {seconds:duration} and saved no checkpoint, so a crash would lose all of that. Make the script "
    "save, or name its checkpoints with --checkpoints GLOB.",
    "已训练 {seconds:duration}，但还没有保存过检查点，一旦崩溃将全部丢失。请让脚本保存检查点，或用 --checkpoints GLOB "
    "指明其位置。",
)
RARE_CHECKPOINTS = Text(
    "Its last checkpoint, of step {step}, is {seconds:duration} old. A crash would lose that much. Make the script "
    "save more often.",
    "上一个检查点（第 {step} 步）已是 {seconds:duration} 之前，一旦崩溃将丢失这段进度。请让脚本更频繁地保存。",
)
