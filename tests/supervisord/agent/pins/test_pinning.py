"""People edit their project while a job runs or waits. The job runs what was submitted."""

import json
import os
import stat
import subprocess

import pytest

from support.harness import BIN, JOBS, causes, program, require, until

# It says what it has read, trains a little, and waits at its first start until it is killed or told to go on.
MAIN = """
import argparse, json, os, sys, time, traceback
from lean import torch
from parts import helper
parser = argparse.ArgumentParser()
for name in ("--resume", "--word", "--data"):
    parser.add_argument(name)
args = parser.parse_args()
assert os.path.isfile("settings.json")
size = os.path.getsize(args.data) if args.data and open(args.data, "rb").read(1) else None
seen = ["script one", helper.WORD, json.load(open("settings.json"))["word"], args.word]
print("SEEN", json.dumps([seen, __file__, helper.__file__, open("settings.json").name]))
torch.manual_seed(0)
net = torch.nn.Linear(2, 1)
optimizer, start = torch.optim.SGD(net.parameters(), 0.1), 0
if args.resume:
    state = torch.load(args.resume)
    net.load_state_dict(state["model"])
    start = state["step"]
for step in range(start + 1, 31):
    optimizer.zero_grad()
    net(torch.full((4, 2), step / 30)).pow(2).mean().backward()
    optimizer.step()
    if step % 10 == 0:
        torch.save({"model": net.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, "last.pt")
    if step == 15 and not os.path.exists("go"):
        os.symlink(str(os.getpid()), "held")
        while not os.path.exists("go"):
            time.sleep(0.02)
if os.getenv("FAILS"):
    helper.fail()  # of script one
"""
PROJECT = {
    "main.py": MAIN,
    "parts/__init__.py": "",
    "parts/helper.py": "WORD = 'module one'\ndef fail():\n    raise KeyError('line one')\n",
    "settings.json": '{"word": "settings one"}',
    "words.sh": "WORD='wrapper one'\n",
    "go.sh": 'set -e\nhere=$(dirname "${BASH_SOURCE[0]}")\nsource "$here/words.sh"\n'
    'cp "$0" "copy-of-$(basename "$0").txt"\n'
    'python main.py --word "$WORD, one" "$@"\n',
}
FIRST = ["script one", "module one", "settings one", "wrapper one, one"]
SECOND = [each.replace("one", "two") for each in FIRST]


@pytest.fixture
def project(medic):
    for name, text in PROJECT.items():
        (medic.work / name).parent.mkdir(exist_ok=True)
        (medic.work / name).write_text(text)
    return medic.work


def edit(project):
    for name, text in PROJECT.items():
        (project / name).write_text("\n\n" + text.replace(" one", " two"))


def seen(medic, job, attempt):
    output = medic("logs", job, "--attempt", attempt).stdout
    return json.loads(output.partition("SEEN ")[2].splitlines()[0])


def wait_until_held(project):
    until((project / "held").is_symlink, "the job to reach its step")
    return int(os.readlink(project / "held"))


def kill(project):
    os.kill(wait_until_held(project), 9)
    (project / "go").touch()


def test_a_restart_reads_the_wrapper_the_modules_and_the_settings_as_they_were(medic, project):
    program("gcc")
    job = medic.submit("bash", "go.sh", options=["--env", "FAILS=1"])
    wait_until_held(project)
    for name in ("go.sh", "words.sh"):  # as an editor saves them: the running shell keeps the old file
        (project / name).unlink()
    edit(project)
    kill(project)
    found = medic.finish(job, "failed")
    assert causes(found) == ["killed", "user_error"]
    assert seen(medic, job, 2) == seen(medic, job, 1)
    assert seen(medic, job, 2)[0] == FIRST
    assert found["attempts"][1]["continuity"]["grade"] == "exact"
    assert {each["kind"] for each in found["findings"]} == {"files_pinned"}
    traceback = medic("logs", job, "--attempt", 2).stdout.partition("Traceback")[2]
    assert ("# of script one" in traceback, "KeyError('line one')" in traceback) == (True, True)
    assert [line.split('"')[1] for line in traceback.splitlines() if line.startswith("  File")] == [
        str(project / name) for name in ("main.py", "parts/helper.py")
    ]
    assert (project / "copy-of-go.sh.txt").read_text() == PROJECT["go.sh"]
    assert all(" two" in (project / name).read_text() for name in PROJECT if PROJECT[name])
    bare = subprocess.run(["bash", "go.sh"], cwd=project, env=medic.env, capture_output=True, text=True, check=True)
    assert json.dumps(SECOND) in bare.stdout


@pytest.mark.every_case
@pytest.mark.parametrize("python", ["new", "old"])
def test_files_that_another_branch_does_not_have_are_served_too(medic, project, python):
    program = require(os.environ.get("TRAINMEDIC_OLD_PYTHON"), "an old Python") if python == "old" else "python"
    job = medic.submit(program, "main.py")
    wait_until_held(project)
    subprocess.run(["rm", "-r", "main.py", "parts", "settings.json"], cwd=project, check=True)
    kill(project)
    assert causes(medic.finish(job)) == ["killed", "success"]
    assert seen(medic, job, 2) == seen(medic, job, 1)


LISTS = """
import glob
names = [open(name).read() and name for name in sorted(glob.glob("samples/*/*.png"))[:3]]
"""


@pytest.mark.every_case
@pytest.mark.parametrize(("new", "state"), [("samples/dog/new.png", "failed"), ("samples/dog/notes.txt", "succeeded")])
def test_a_folder_of_samples_that_has_changed_is_named(medic, project, new, state):
    (project / "main.py").write_text(LISTS + MAIN)
    for path in (project / f"samples/{kind}/{number}.png" for kind in ("cat", "dog") for number in range(20)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("a picture")
    job = medic.submit("python", "main.py")
    wait_until_held(project)
    until(lambda: medic.job(job)["checkpoints"])
    (project / new).write_text("another")
    kill(project)
    reason = medic.finish(job, state)["attempts"][0]["decision"]["reason"]
    assert ("samples/dog/ changed" in reason) == (state == "failed")


CACHED = """
import os
key = f"cache-{os.path.getmtime('rows.csv')}-{os.stat('rows.csv').st_size}"
if not os.path.exists(key):
    text = open("rows.csv").read()
    open(key, "w").write(text)
scale = float(open(key).read())
"""


@pytest.mark.every_case
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_data_file_behind_a_cache_is_served_or_named_and_the_cache_stays_true(medic, project, is_cached):
    (project / "main.py").write_text(CACHED + MAIN.replace("step / 30", "scale * step / 30"))
    (project / "rows.csv").write_text("1")
    fill_cache = [BIN / "python", "-c", CACHED + "print(scale)"]
    if is_cached:
        subprocess.run(fill_cache, cwd=project, check=True)
    job = medic.submit("python", "main.py")
    wait_until_held(project)
    until(lambda: medic.job(job)["checkpoints"])
    (project / "rows.csv").write_text("1.01")
    kill(project)
    last = medic.finish(job, "failed" if is_cached else "succeeded")["attempts"][-1]
    assert last["continuity"]["grade"] == ("differs" if is_cached else "exact")
    assert ("rows.csv" in last["decision"]["reason"]) == is_cached
    assert subprocess.check_output(fill_cache, cwd=project) == b"1.01\n"


def test_a_restart_by_hand_takes_the_edits_and_records_them(medic, project):
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", *PROJECT], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], cwd=project, check=True)
    commit = subprocess.run([*git, "rev-parse", "HEAD"], cwd=project, capture_output=True, text=True).stdout.strip()
    (project / "settings.json").write_text(
        '{"word": "settings one", "api_key": "abcdefghijklmnopqrstuvwxyz", "a": "<b>"}'
    )
    job = medic.submit("python", "main.py")
    wait_until_held(project)
    medic("cancel", job)
    edit(project)
    (project / "go").touch()
    medic("restart", job)
    first, second = medic.finish(job)["attempts"]
    assert seen(medic, job, 2)[0][:3] == SECOND[:3]
    assert (first["source"]["commit"], first["source"]["edited"], first["continuity"]) == (commit, [], None)
    assert '+{"word": "settings one", "api_key": "***"' in first["source"]["diff"]
    assert second["source"]["edited"] == [str(project / name) for name in sorted(PROJECT) if name[-2:] in ("py", "on")]
    assert "-WORD = 'module one'\n+\n+\n+WORD = 'module two'\n" in second["source"]["edits"]
    assert (second["continuity"]["grade"], second["continuity"]["aspects"]) == ("differs", ["code"])
    assert "took your edits to main.py" in second["decision"]["caveats"][0]
    torch = subprocess.check_output([BIN / "python", "-c", "import importlib.metadata as m; print(m.version('torch'))"])
    assert first["libraries"]["torch"] == torch.decode().strip()
    for shown in (medic("show", job).stdout, medic("report", job, "-o", "-").stdout):
        assert (commit[:12] in shown, "+++ " in shown, "torch 2." in shown) == (True, True, True)
        assert "abcdefghijklmnop" not in shown
    assert "settings two" in shown
    assert "<b>&#34;" not in shown


def test_resume_after_a_pause_does_not_take_the_edits(medic, project):
    job = medic.submit("python", "main.py")
    wait_until_held(project)
    until(lambda: medic.job(job)["checkpoints"])
    medic("pause", job, "--force")
    edit(project)
    (project / "go").touch()
    medic("resume", job)
    medic.finish(job)
    assert seen(medic, job, 2)[0][:3] == FIRST[:3]


def test_a_queued_job_has_the_files_of_its_submission_but_the_output_of_the_job_before_it(medic, project):
    program("gcc")
    (project / "parts/helper.py").write_text("WORD = open('chosen.yaml').read() + open('tuned.json').read()")
    for name in ("chosen.yaml", "tuned.json"):
        (project / name).write_text("stale")
    tuning = "until [ -e go ]; do sleep 0.02; done; printf new > chosen.yaml; "
    tuning += "python -c \"open('tuned.' + 'json', 'w').write('er')\""
    before = medic.submit("bash", "-c", tuning)
    pinned, live = (
        medic.submit("bash", "go.sh", options=["--after", after, *more])
        for after, more in ((before, []), ("2", ["--live-files"]))
    )
    edit(project)
    (project / "go").touch()
    assert [finding["kind"] for finding in medic.finish(pinned)["findings"]] == ["files_pinned"]
    medic.finish(live)
    assert seen(medic, pinned, 1)[0] == ["script one", "newer", "settings one", "wrapper one, one"]
    assert seen(medic, live, 1)[0] == SECOND


def test_a_scheduled_run_has_the_files_of_its_day(medic, project):
    (project / "go").touch()
    before = medic.submit("bash", "-c", "until [ -e now ]; do sleep 0.02; done")
    job = medic.submit("python", "main.py", options=["--after", before, "--cron", "* * * * *"])
    edit(project)
    (project / "now").touch()
    medic.finish(job)
    assert seen(medic, job, 1)[0][:3] == SECOND[:3]


@pytest.mark.every_case
@pytest.mark.parametrize(("change", "state"), [("touch", "succeeded"), ("rewrite", "failed")])
def test_a_large_file_that_has_changed_is_named_and_nothing_restarts(medic, project, change, state):
    (large := project / "corpus.bin").write_bytes(os.urandom(17 << 20))
    job = medic.submit("python", "main.py", "--data", "corpus.bin")
    wait_until_held(project)
    until(lambda: medic.job(job)["checkpoints"])
    large.touch() if change == "touch" else large.write_bytes(os.urandom(17 << 20))
    kill(project)
    found = medic.finish(job, state)
    if state == "failed":
        assert (len(found["attempts"]), found["last_cause"]) == (1, "killed")
        assert found["attempts"][0]["decision"]["reason"].startswith("Not restarted. corpus.bin changed")
        medic("restart", job)
        assert medic.finish(job)["attempts"][1]["source"]["edited"] == [str(large)]


def test_a_later_program_gets_the_split_that_the_model_was_trained_with(medic, project):
    (project / "main.py").write_text("print('TRAIN', open('train.txt').read().split())\n" + MAIN)
    split = "seq 20 | shuf > all.txt; head -10 all.txt > train.txt; tail -10 all.txt > test.txt"
    evaluate = "python -c \"print('TEST', open('test.txt').read().split())\""
    job = medic.submit("bash", "-ec", f"{split}; python main.py; {evaluate}")
    wait_until_held(project)
    until(lambda: medic.job(job)["checkpoints"])
    first = {name: (project / f"{name}.txt").read_text() for name in ("train", "test")}
    kill(project)
    caveat = medic.finish(job)["attempts"][1]["decision"]["caveats"][0]
    output = medic("logs", job, "--attempt", 2).stdout
    assert all(f"{name.upper()} {text.split()}" in output for name, text in first.items())
    assert "test.txt, train.txt anew" in caveat
    assert (medic.home / f"jobs/{job}/as-first-read/test.txt").read_text() == first["test"]


def test_a_file_of_results_that_other_jobs_add_to_is_never_served_stale(medic, project):
    (project / "results.json").write_text("[]")
    adds = "\njson.dump([*json.load(open('results.json')), 'ours'], open('results.json', 'w'))"
    (project / "main.py").write_text("open('results.json').read()\n" + MAIN + adds)
    job = medic.submit("python", "main.py")
    wait_until_held(project)
    (project / "results.json").write_text('["theirs"]')
    kill(project)
    medic.finish(job)
    assert json.loads((project / "results.json").read_text()) == ["theirs", "ours"]


def test_copies_are_private_stored_once_and_go_with_the_logs(medic, project):
    (project / "large.py").write_text(mark := f"# {os.urandom(5000).hex()}")
    (project / "larger.py").write_text("#" * (2 << 20))
    for word in ("a", "b"):
        (project / "settings.json").write_text(word)
        medic.run("true")
    until(lambda: not list(medic.home.glob("jobs/*/*/runtime")))
    stored = [path for path in medic.home.rglob("*") if path.is_file()]
    holders = [path for path in stored for _ in range(path.read_bytes().count(mark.encode()))]
    assert [stat.S_IMODE(path.stat().st_mode) for path in holders] == [0o600]
    assert not any(b"#" * (1 << 20) in path.read_bytes() for path in stored)
    medic("clean", "--older-than", "0s", "--logs-only")
    assert not list(holders[0].parent.iterdir())


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("line", "is_cured"),
    [
        ("python train.py {} >> results.txt", True),
        ("python train.py {} | tee -a results.txt", False),
    ],
)
def test_a_run_that_had_finished_does_not_leave_its_result_twice_in_silence(medic, line, is_cured):
    (medic.work / "train.py").write_text((JOBS / "train.py").read_text() + "print(report['weights'])\n")
    runs = [line.format(words) for words in ("--save no --steps 20", "--fault kill:35:1")]
    job = medic.run("bash", "-ec", "; ".join(["set -o pipefail", *runs]))
    assert causes(job) == ["killed", "success"]
    assert len((medic.work / "results.txt").read_text().splitlines()) == (2 if is_cured else 3)
    assert "results.txt" in " ".join(job["attempts"][1]["decision"]["caveats"])
