"""The device queue, schedules, and running without a daemon."""

import datetime
import os
import signal
import sqlite3
import subprocess

from support.harness import BIN, causes, is_alive, program, require, until

UUID = "GPU-00000000-0000-0000-0000-00000000000"


def holding(medic, name, *options):
    script = f"echo $CUDA_VISIBLE_DEVICES >> {name}; until [ -e end-{name} ]; do sleep .05; done"
    return medic.submit("sh", "-c", script, options=["--name", name, *options])


def seen_by(medic, name):
    return until(lambda: (medic.work / name).exists() and (medic.work / name).read_text().split())


def end(medic, name):
    (medic.work / f"end-{name}").touch()
    medic.finish(name)


def test_devices_go_in_order_of_priority_and_only_when_really_free(medic, gpus):
    (gpus / "empty").touch()
    (gpus / "pids").write_text("0 1\n")
    assert "can never be met: this machine has 2" in medic.refuses("submit", "--gpus", "3", "--", "true")
    holding(medic, "large", "--gpus", "2")
    holding(medic, "small", "--gpus", "1")
    assert "needs 1 GPU, 1 free, behind job 1" in medic("list").stdout
    holding(medic, "urgent", "--gpus", "1", "--priority", "5")
    assert seen_by(medic, "urgent") == ["1"]
    assert [(gpu["state"], gpu["job"]) for gpu in medic.json("gpus")] == [("busy", None), ("held", "3")]
    (gpus / "pids").unlink()
    medic.kill_agent()
    medic("restart", "urgent")
    assert until(lambda: seen_by(medic, "urgent")[1:]) == ["1"]
    end(medic, "urgent")
    assert seen_by(medic, "large") == ["0,1"]
    assert "cordoned (fan)" in medic("cordon", "0", "--reason", "fan").stdout
    assert "does not name one device" in medic.refuses("cordon", "7")
    end(medic, "large")
    assert seen_by(medic, "small") == ["1"]
    holding(medic, "last", "--gpus", "1")
    assert medic.job("last")["state"] == "queued"
    medic("uncordon", f"{UUID}0")
    assert seen_by(medic, "last") == ["0"]


def test_a_device_that_fails_is_cordoned_for_everyone(medic, gpus):
    (gpus / "empty").touch()
    fault = "RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    script = f"import os\nif os.environ['CUDA_VISIBLE_DEVICES'] == '0': raise {fault}"
    job = medic.run("python", "-c", script, options=["--gpus", "1"])
    assert (causes(job), [a["gpus"] for a in job["attempts"]]) == (
        ["gpu_hardware", "success"],
        [[f"{UUID}0"], [f"{UUID}1"]],
    )
    assert [gpu["state"] for gpu in medic.json("gpus")] == ["cordoned", "free"]


def test_at_and_after_survive_the_agent(medic):
    holding(medic, "first", "--at", "+2s")
    follower = medic.submit("false", options=["--after", "first", "--max-restarts", "0"])
    doomed = medic.submit("true", options=["--after", follower])
    later = medic.submit("true", options=["--at", "tomorrow 8:30"])
    medic.kill_agent()
    assert "after job 1" in medic("list").stdout
    first = medic.reaches("first", "running")
    due, started = map(datetime.datetime.fromisoformat, (first["options"]["at"], first["attempts"][0]["started"]))
    assert started >= due - datetime.timedelta(milliseconds=1)
    end(medic, "first")
    assert f"job {follower}, which it was to follow, did not succeed" in medic.finish(doomed, "cancelled")["note"]
    assert [job["id"] for job in medic.json("schedules")] == [later]
    medic("unschedule", later)
    assert medic("schedules").stdout == "No schedules.\n"
    assert "has passed" in medic.refuses("submit", "--at", "2001-01-01 00:00", "--", "true")
    assert "There is no job" in medic.refuses("submit", "--after", "99", "--", "true")


def test_runs_that_cron_missed_are_made_up_once_and_never_overlap(medic):
    medic.env["TZ"] = "Asia/Shanghai"
    job = holding(medic, "nightly", "--cron", "30 2 29 2 *")
    assert medic.job(job)["schedule"]["next"].endswith("-02-28T18:30:00.000+00:00")
    medic("agent", "stop")
    with sqlite3.connect(medic.home / "trainmedic.db") as database:
        database.execute("UPDATE attempts SET not_before = 1e9")
    medic.reaches(job, "running")
    assert len(medic.json("list")) == 1
    (medic.work / "end-nightly").touch()
    medic.finish(job)
    assert [(each["id"], each["state"]) for each in medic.json("schedules")] == [("2", "queued")]
    medic("unschedule", job)
    assert [each["state"] for each in medic.json("list")] == ["succeeded", "cancelled"]


def test_foreground_restarts_alerts_and_leaves_no_daemon(medic, chat):
    medic.configure(chat.config("slack"))
    done = medic("run", "--foreground", "--", "sh", "-c", "[ -e tried ] || { touch tried; kill -9 $$; }; echo done")
    assert (done.stdout, "finished" in chat.texts("slack")[-1]) == ("done\n", True)
    until(lambda: not medic.processes())
    assert causes(medic.json("show", "1")) == ["killed", "success"]

    words = ["run", "--foreground", "--", "sh", "-c", 'echo $$ >> pid; [ -n "$AGAIN" ] || exec sleep 600']
    run = medic.start(*words)
    (pid,) = seen_by(medic, "pid")
    assert "already runs" in medic.refuses(*words)
    run.send_signal(signal.SIGTERM)
    assert (run.wait(), is_alive(int(pid))) == (1, False)
    medic.env["AGAIN"] = "1"
    assert "was interrupted, and goes on" in medic(*words).stderr
    assert [(job["state"], job["restarts"]) for job in medic.json("list")] == [("succeeded", 1)]


def test_a_container_that_was_killed_resumes_its_job(medic):
    require(os.geteuid() == 0, "root")
    script = "echo up >> starts; until [ -e go ]; do sleep .05; done"
    container = [program("unshare"), "--pid", "--mount-proc", "--kill-child", BIN / "trainmedic", "run", "--foreground"]
    first = subprocess.Popen([*container, "--", "sh", "-c", script], cwd=medic.work, env=medic.env)
    seen_by(medic, "starts")
    first.kill()
    until(lambda: first.poll() and not medic.processes())
    (medic.work / "go").touch()
    subprocess.run([*container, "--", "sh", "-c", script], cwd=medic.work, env=medic.env, check=True)
    assert ([causes(medic.job("1"))], len(medic.json("list"))) == ([["killed", "success"]], 1)
