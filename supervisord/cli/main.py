"""Parsing the command line, and turning errors into messages."""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import trainmedic
from trainmedic.supervisord.errors import UserError, suggestion

_EXAMPLE = """\
example:
  trainmedic run --resume-with '--resume {checkpoint}' -- torchrun --nproc-per-node 2 train.py

JOB is a job's id, or its name (the newest job of that name)."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        if found := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            message = f"{found[1]!r} is unknown. {suggestion(found[1], found[2].replace(chr(39), '').split(', '))}"
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def _command(group: Any, name: str, handler: str, summary: str, more: str = "", job: bool = False) -> Any:
    parser = group.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.\n{more}")
    parser.set_defaults(handler=handler, parser=parser)
    if job:
        parser.add_argument("job", metavar="JOB", help="its id, or its name")
    if name not in ("logs", "demo"):
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _resume_options(parser: Any) -> None:
    parser.add_argument(
        "--resume-with",
        metavar="ARGS",
        help="arguments that make the script resume, such as '--resume {checkpoint}'; "
        "not needed for Hugging Face Trainer or Lightning",
    )
    parser.add_argument(
        "--resumes-itself", action="store_const", const=True, help="the script finds its own newest checkpoint"
    )


def _job_options(parser: Any) -> None:
    parser.usage, parser.epilog = "%(prog)s [options] -- COMMAND...\n       %(prog)s -f job.toml", _EXAMPLE
    add = parser.add_argument
    add("-f", "--file", metavar="JOB.TOML", help="take the command and options from a file; flags override it")
    add("--name", help="a name for the job (default: the script's)")
    add("--owner", help="whom to mention when the job fails (default: your login name)")
    add("--env", action="append", metavar="KEY=VALUE", help="set a variable, on top of this shell's")
    add("--cwd", metavar="DIR", help="the job's directory (default: this one)")
    _resume_options(parser)
    add("--checkpoints", metavar="GLOB", help="where checkpoints appear, if not written by torch.save")
    add("--max-restarts", type=int, metavar="N", help="restarts in a row without new progress (default: 5)")
    add("--hang-timeout", metavar="TIME", help="restart after this long without progress (default: learnt)")
    for flag, key, value, text in (
        (
            "--allow-batch-change",
            "allow_batch_change",
            True,
            "on a GPU OOM, shrink the batch even if the global one changes",
        ),
        ("--standby", "standby", True, "keep warm interpreters ready, for restarts without the imports"),
        ("--alert-only", "alert_only", True, "diagnose and alert, but never stop or restart the job"),
        ("--no-keep-checkpoints", "keep_checkpoints", False, "hold no links to checkpoints that the script replaces"),
    ):
        add(flag, dest=key, action="store_const", const=value, help=text)
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the training command, unchanged")


def build_parser() -> argparse.ArgumentParser:
    description = "Runs your training command, names why it died, restarts it with the fix, and tells you."
    parser = _Parser(prog="trainmedic", description=description, epilog=_EXAMPLE)
    parser.add_argument("--version", action="version", version=f"trainmedic {trainmedic.__version__}")
    top = parser.add_subparsers(metavar="COMMAND")
    detaches = "Ctrl-C or a closed terminal only detaches. Exits 0 if the job succeeded, else 1."
    _job_options(_command(top, "run", "submit.run", "submit a job and follow its output", detaches))
    _job_options(_command(top, "submit", "submit.submit", "submit a job and print its id"))
    statuses = "Exits 0 (succeeded), 1 (failed or cancelled) or 124 (still going)."
    wait = _command(top, "wait", "jobs.wait", "wait for a job to end", statuses, job=True)
    wait.add_argument("--timeout", metavar="TIME", help="stop waiting after this long: 90, 10m, 2h")
    listing = _command(top, "list", "jobs.list_jobs", "list the active and the newest jobs")
    listing.add_argument("-a", "--all", action="store_true", help="all jobs, not only 100")
    _command(top, "show", "jobs.show", "show a job with its attempts, causes and decisions", job=True)
    logs = _command(top, "logs", "follow.logs", "print a job's output", job=True)
    logs.add_argument("-f", "--follow", action="store_true", help="go on printing until the job ends")
    logs.add_argument("--attempt", type=int, metavar="N", help="of this attempt (default: the newest)")
    logs.add_argument("--rank", type=int, metavar="R", help="only lines that name this rank; unmarked ones are 0's")
    _command(top, "stacks", "stacks.stacks", "show where each rank stands, grouped", job=True)
    _command(top, "cancel", "jobs.cancel", "end a job with all its processes", job=True)
    restart = _command(top, "restart", "jobs.restart", "resume a job by hand, stopping it first if it runs", job=True)
    restart.add_argument("--lr-scale", type=float, metavar="X", help="multiply the learning rate in force by X")
    restart.add_argument("--from-scratch", action="store_true", help="start over; its checkpoints are moved aside")
    _resume_options(restart)
    diagnose = _command(top, "diagnose", "diagnose.diagnose", "name the cause in any saved log", "Needs no agent.")
    diagnose.add_argument("files", nargs="+", metavar="FILE", help="the logs or folders of one run; - is stdin")
    diagnose.add_argument("--exit-code", type=int, metavar="N", help="the command's exit status, if known")
    explain = _command(top, "explain", "diagnose.explain", "say what is known of a category of failure")
    explain.add_argument("category", nargs="?", metavar="CATEGORY", help="leave it out to list them")
    for command in (diagnose, explain):
        command.add_argument("--lang", choices=("en", "zh"), help="default: the configuration's, or the locale's")
    sends = "Sends a test message to each alert channel. Exits 1 if a check fails."
    doctor = _command(top, "doctor", "doctor.doctor", "check this machine and a job's environment", sends)
    doctor.add_argument("--python", metavar="PATH", help="the job's interpreter (default: the first on PATH)")
    _daemon_commands(top)
    _command(top, "demo", "demo.demo", "watch a real job diverge, be rolled back and finish")
    return parser


def _daemon_commands(top: Any) -> None:
    agent = top.add_parser("agent", help="start, stop or inspect the daemon").add_subparsers(
        required=True, dest="action"
    )
    _command(agent, "start", "agent.start", "start it, as any command that needs it does")
    _command(agent, "stop", "agent.stop", "stop it; jobs go on running")
    _command(agent, "status", "agent.status", "show whether it runs, and any trouble", "Exits 3 if it does not run.")
    foreground = _command(agent, "run", "agent.run", "run it in the foreground")
    foreground.add_argument("--detach", action="store_true", help=argparse.SUPPRESS)
    alerts = top.add_parser("alerts", help="add, test, mute or inspect alerts").add_subparsers(
        required=True, dest="action"
    )
    _command(alerts, "test", "alerts.test", "send a test message to each channel")
    add = _command(alerts, "add", "alerts.add", "add a channel by its webhook's URL, and send it a test")
    add.add_argument("url", metavar="URL", help="the webhook; - reads it from stdin, and keeps it out of the history")
    add.add_argument("--type", help="needed only where the URL does not show the service")
    add.add_argument("--secret", help="the signing secret, if the robot has one")
    add.add_argument("--lang", choices=("en", "zh"), help="the language of its messages")
    mute = _command(alerts, "mute", "alerts.mute", "send no alerts about a job for a while", job=True)
    mute.add_argument("--for", dest="time", default="2h", help="how long (default: 2h); 0 ends a mute")
    _command(alerts, "list", "alerts.list_alerts", "list the newest alerts and whether they arrived")


def _join_values(words: Sequence[str]) -> list[str]:
    """argparse takes the value in `--resume-with --auto-resume` for another option."""
    joined = list(words)
    end = joined.index("--") if "--" in joined else len(joined)
    if "--resume-with" in joined[: end - 1]:
        at = joined.index("--resume-with")
        joined[at : at + 2] = ["=".join(joined[at : at + 2])]
    return joined


def main(words: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    parser = build_parser()
    arguments, unknown = parser.parse_known_args(_join_values(sys.argv[1:] if words is None else words))
    if unknown:
        parser = getattr(arguments, "parser", parser)
        options = re.findall(r"--[a-z][\w-]+", parser.format_help())
        parser.error(f"{unknown[0]!r} is unknown. {suggestion(unknown[0].partition('=')[0], set(options))}")
    if "handler" not in arguments:
        parser.print_help()
        return 2
    module, function = arguments.handler.split(".")
    try:
        status = getattr(importlib.import_module(f"{__package__}.{module}"), function)(arguments)
        sys.stdout.flush()
    except UserError as error:
        print(f"trainmedic: {error}", file=sys.stderr)
        return 2 if module == "diagnose" or function == "wait" else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"trainmedic: {error}", file=sys.stderr)
        return 1
    return int(status or 0)
