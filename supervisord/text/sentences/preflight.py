"""Warnings at submission."""

from ..language import Text

LOW_FILE_LIMIT = Text(
    "The limit on open files is {limit}, which DataLoader workers can use up. Raise it first: ulimit -n 65536",
    "打开文件数的上限是 {limit}，DataLoader 进程可能将其耗尽。请先调大：ulimit -n 65536",
)
TOO_MANY_PROCESSES = Text(
    "The command starts {processes} processes, but the job will see {count} GPU{count:|s}. Lower --{name} to "
    "{count}, or make more devices visible.",
    "命令会启动 {processes} 个进程，但任务只能看到 {count} 个 GPU。请把 --{name} 改为 {count}，或让更多设备可见。",
)
PORT_IN_USE = Text(
    "The master port {port} is in use by {holder}. End that, or choose another: --master-port",
    "主端口 {port} 已被 {holder} 占用。请结束该进程，或用 --master-port 换一个端口。",
)
STALE_VARIABLES = Text(
    "This shell has rendezvous variables that may be stale, left from another run: {listed}. If they are: unset "
    "{names}",
    "当前 shell 中有可能是上次运行遗留的会合变量：{listed}。如确属遗留，请执行：unset {names}",
)
