"""What people look at: the terminal under `run`, `top`, and the report in a real browser."""

import contextlib
import html.parser
import os
import pty
import re
import subprocess
import termios

import pytest

from support.harness import BIN, RESUME, TORCHRUN, held, program, release, until
from trainmedic.supervisord.cli.commands.top import sparkline

HOSTILE = "</pre></title><script>document.title='owned'</script><img src=x onerror=alert(1)>{{7*7}}"


class Terminal:
    def __init__(self, medic, *words, **variables):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (30, 111))
        os.set_blocking(self.master, False)
        env = {**medic.env, "TERM": "xterm", "NO_COLOR": "", **variables}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen([BIN / "trainmedic", *words], cwd=medic.work, env=env, **streams)
        self.slave, self.said = slave, b""

    def shows(self, text):
        def look():
            with contextlib.suppress(BlockingIOError):
                while True:
                    self.said += os.read(self.master, 1 << 16)
            return text.encode() in self.said

        until(look, text)
        return self.said.decode(errors="replace")


def test_under_run_the_job_has_a_terminal_and_nothing_is_held_back(medic):
    bar = r"""printf '\033[32m%s\033[0m\r50%%' "$(stty size <&2)" """
    script = f"[ -t 2 ] && {bar}; until [ -e go ]; do sleep .05; done; seq 30000; exit 0"
    run = Terminal(medic, "run", "--", "sh", "-c", script)
    run.shows("\x1b[32m30 111\x1b[0m\r50%")
    until(lambda: '"job"' in (medic.home / "jobs/1/attempt-1/runner.jsonl").read_text())
    (runner,) = medic.processes(lambda p: "medic-runner" in p.cmdline() and any(c.name() == "sh" for c in p.children()))
    runner.kill()
    release(medic)
    assert run.shows("job 1 succeeded").count("\n") > 30000
    until(lambda: not medic.job_processes())
    assert medic("run", "--", "sh", "-c", "[ -t 1 ] || echo plain").stdout == "plain\n"

    assert "\x1b[32msucceeded" in Terminal(medic, "list").shows("succeeded")
    assert "\x1b" not in Terminal(medic, "list", NO_COLOR="1").shows("succeeded") + medic("show", "1").stdout


def test_top_shows_progress_curves_ranks_and_devices(medic, gpus):
    medic.submit("python", "train.py", "--steps", "80", "--hold", "40", options=["--name", "训练[red]"])
    held(medic)
    top = Terminal(medic, "top")
    assert all(words in top.shows("Stand-in") + top.shows("40/80 50%") for words in ("训练[red]", "RANK", "█"))
    os.write(top.master, b"q")
    top.shows("\x1b[?1049l")
    assert (top.process.wait(), bool(termios.tcgetattr(top.slave)[3] & termios.ECHO)) == (0, True)
    head, row, *_ = medic("top").stdout.splitlines()
    assert head.index("STATE") == row.index("running") + 2  # two characters that are twice as wide
    assert re.search(r"50% +\d+s +[▁-█]+ [\d.]+ +[▁-█]+ [\d.]+", row)


@pytest.mark.parametrize(
    ("values", "line"), [([], ""), ([3, 3], "▁▁"), ([1, 10, 100, "nan"], "▁▅█!"), ([-1, 0] * 2 + [5, 0] * 2, "▁▁██")]
)
def test_sparkline(values, line):
    assert sparkline(values, 4) == line


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_in_a_real_browser_with_hostile_text(medic, tmp_path):
    script = 'echo "$0"; echo api_key=hunter2hunter2; exec python train.py --lr 1.5 --steps 220'
    job = medic.run(
        "sh",
        "-c",
        script.replace("hunter2hunter2", "$KEY"),
        HOSTILE,
        options=[*RESUME, "--name", HOSTILE, "--env", "KEY=hunter2"],
    )
    assert "is no HTML file" in medic.refuses("report", "1", "-o", "train.py")
    assert "Cannot write" in medic.refuses("report", "1", "-o", "nowhere/a.html")
    medic("report", "1", "-o", "r.html")
    browser = [
        program("chromium"),
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tmp_path}/browser",
    ]
    browser += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    page = Page(
        subprocess.run([*browser, f"file://{medic.work}/r.html"], capture_output=True, text=True, timeout=200).stdout
    )
    tags = [tag for tag, _ in page.tags]
    assert not {"script", "img", "link", "iframe", "a"} & set(tags)
    assert page.text.count(HOSTILE) >= 4
    lines = [attributes["points"].split() for tag, attributes in page.tags if tag == "polyline"]
    assert [len(points) > 20 for points in lines] == [True] * 6
    assert "Learning rate" in page.text
    assert f"rollback to step {job['attempts'][1]['resumed_step']}" in page.text
    assert all(words in page.text for words in ("Cause: divergence", "Evidence", "steps that were done again"))
    assert "hunter2" not in page.text


@pytest.mark.exhaustive
def test_the_report_has_each_ranks_loss_and_calls_a_resume_no_rollback(medic):
    medic.run(*TORCHRUN, "train.py", "--fault", "kill:25:1")
    page = Page(medic("report", "1", "-o", "-").stdout)
    assert all(words in page.text for words in ("Loss of each rank", "rank 1", "resumed at step 20"))
    assert "rollback to" not in page.text


def test_tab_completes_commands_options_and_jobs(medic):
    medic.run("true", options=["--name", "bert"])
    ask = 'eval "$(trainmedic completion bash)"; COMP_LINE=$0; COMP_POINT=${#0}; '
    ask += "_python_argcomplete trainmedic; echo ${COMPREPLY[@]}"
    for line, expected in (
        ("trainmedic sta", "stacks"),
        ("trainmedic run --fore", "--foreground"),
        ("trainmedic show b", "bert"),
    ):
        assert subprocess.run(
            ["bash", "-c", ask, line], env=medic.env, capture_output=True, text=True
        ).stdout.split() == [expected]
