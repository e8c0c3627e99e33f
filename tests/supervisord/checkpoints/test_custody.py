"""Moving files: only the failed run's, from a journal, and back again."""

import contextlib
import itertools
import os
import time
import types

import pytest

from trainmedic.exporters.protocol.checkpoints import ASIDE, FileKind
from trainmedic.supervisord.agent.attempts.move_journal import MoveJournal, Purpose
from trainmedic.supervisord.checkpoints import backups, custody, inspect, rollback
from trainmedic.supervisord.home.paths import Home
from trainmedic.supervisord.model.checkpoint import Checkpoint, CheckpointHealth, File
from trainmedic.supervisord.model.job import JobSpec
from trainmedic.supervisord.recovery import resume


class Disk:
    """A job's folder, and a run that saves into it as the probe would see it."""

    def __init__(self, folder):
        self.work, self.home, self.line = folder / "exp1", Home(folder / "home", folder / "config"), []
        self.home.job(1).mkdir(parents=True)
        self.work.mkdir()
        (self.work / "notes.txt").write_text("mine")

    def save(self, step, *names, path=None, role=None):
        files = []
        for name in names:
            file, kept = self.work / name, self.home.job(1) / f"{step}-{name.replace('/', '-')}"
            file.parent.mkdir(exist_ok=True, parents=True)
            file.unlink(missing_ok=True)
            file.write_text(f"{name} of {step}")
            os.link(file, kept)
            status = file.stat()
            files.append(File(str(file), status.st_size, status.st_mtime_ns, str(kept), (role or {}).get(name, "")))
        where = str(self.work / (names[0] if path is None else path))
        self.line.append(Checkpoint(where, step, step, 1, FileKind.RESUMABLE, CheckpointHealth.HEALTHY, tuple(files)))

    def journal(self):
        job = types.SimpleNamespace(id=1, attempts=[], spec=JobSpec(["true"], str(self.work), "job"))
        return MoveJournal(self.home, job, types.SimpleNamespace(disks=lambda: [lambda call, *args: call(*args)]))

    def roll_back(self, step, *opened):
        chosen = next((c for c in self.line if c.step == step), None)
        leaving = resume.paths_of([c for c in self.line if c.step > step], chosen, self.line)
        request = rollback.Rollback(self.line, chosen, leaving, 0, time.time(), str(self.work), "job", opened, 0)
        self.journal().carry_out(Purpose.ROLLBACK, 2, rollback.moves_for, request)

    def files(self, aside=False):
        found = (
            path
            for path in self.work.rglob("*")
            if path.is_file() and path.name != ".gitignore" and (ASIDE in path.parts) == aside
        )
        return {str(path.relative_to(self.work)): path.read_text() for path in found}


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path)


def trained(disk):
    disk.save(1, "last.pt", "best.pt", "step_1/model.bin")
    disk.save(2, "last.pt", "step_2/model.bin")
    good = disk.files()
    disk.save(3, "last.pt", "best.pt", "step_3/model.bin", "step_3/config.json", role={"step_3/config.json": "sidecar"})
    (disk.work / "step_1/model.bin").unlink()
    return good, disk.files()


def test_every_name_of_that_step_has_that_steps_content_and_undo_brings_back_the_rest(disk):
    good, bad = trained(disk)
    disk.roll_back(2)
    assert disk.files() == good
    assert not (disk.work / "step_3").exists()
    disk.journal().undo()
    assert disk.files() == bad
    assert disk.journal().undo() == []


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_kill_at_any_point_changes_nothing_in_the_end(tmp_path, monkeypatch, is_undone):
    def mortal(function):
        def call(*args, **options):
            if next(calls) == fatal:
                raise KeyboardInterrupt
            return function(*args, **options)

        return call

    for fatal in itertools.count():
        (tmp_path / str(fatal)).mkdir()
        disk, calls = Disk(tmp_path / str(fatal)), itertools.count()
        good, bad = trained(disk)
        if is_undone:
            disk.roll_back(2)
        act = (lambda: disk.journal().undo()) if is_undone else (lambda: disk.roll_back(2))  # noqa: B023
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            for name in ("rename", "replace", "link", "rmdir", "mkdir"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            act()
        act()
        assert disk.files() == (bad if is_undone else good)
        assert {*disk.files().values(), *disk.files(aside=True).values()} >= {*good.values(), *bad.values()}
        if next(calls) <= fatal:
            break
    assert fatal > 10


def test_undo_moves_a_later_file_aside_and_overwrites_none(disk):
    _, bad = trained(disk)
    disk.roll_back(2)
    disk.save(9, "last.pt")
    disk.journal().undo()
    assert disk.files() == bad
    assert "last.pt of 9" in disk.files(aside=True).values()


def test_what_is_set_aside_is_private_and_its_folder_comes_back_as_it_was(disk):
    trained(disk)
    (disk.work / "step_3").chmod(0o710)
    disk.roll_back(2)
    assert (disk.work / ASIDE / "job").stat().st_mode & 0o777 == 0o700
    disk.journal().undo()
    assert (disk.work / "step_3").stat().st_mode & 0o777 == 0o710


def test_without_links_only_the_checkpoint_to_resume_from_is_copied(disk, monkeypatch):
    for step in (1, 2, 3):
        disk.save(step, f"step{step}.pt")
    paths = [checkpoint.path for checkpoint in disk.line]
    monkeypatch.setattr(os, "link", lambda *_: os.close(-1))
    search = backups.Search(str(disk.work), "job", str(disk.home.state), needed=paths[-1:], older=paths)
    disk.journal().carry_out(Purpose.UNTIL_PROVEN, 2, backups.moves_for, search)
    assert list(disk.files(aside=True).values()) == ["step3.pt of 3"]


def test_a_folder_stays_with_whatever_else_is_in_it(disk):
    disk.save(1, "model.pt", "optimizer.pt", path="")
    disk.save(2, "step_2/model.pt", "step_2/optimizer.pt", path="step_2")
    (disk.work / "step_2/plot.png").write_text("mine too")
    disk.roll_back(0)
    assert disk.files() == {"notes.txt": "mine", "step_2/plot.png": "mine too"}


def test_a_file_that_someone_else_put_under_a_checkpoints_name_is_not_moved(disk):
    disk.save(1, "step1.pt", "last.pt")
    disk.save(2, "step2.pt", "last.pt")
    for name in ("step2.pt", "last.pt"):
        (disk.work / name).unlink()
        (disk.work / name).write_text("my own")
    before = disk.files()
    with pytest.raises(PermissionError, match=r"last\.pt is not the file that the job wrote"):
        disk.roll_back(1)
    assert disk.files() == before
    (disk.work / "last.pt").unlink()
    disk.roll_back(1)
    assert disk.files() == {**before, "last.pt": "last.pt of 1"}


def test_data_and_a_file_that_was_written_once_stay_and_one_that_goes_with_each_save_is_rolled_back(disk):
    role = {"features.pt": "data", "meta.json": "sidecar", "marker": "sidecar"}
    disk.save(1, "last.pt", "features.pt", "meta.json", role=role)
    disk.save(2, "last.pt", "features.pt", "meta.json", "marker", role=role)
    disk.roll_back(1)
    steps = {name: text[-1] for name, text in disk.files().items() if name != "notes.txt"}
    assert steps == {"last.pt": "1", "meta.json": "1", "features.pt": "2", "marker": "2"}


def test_pointers_name_the_healthy_checkpoint(disk):
    disk.save(1, "ckpt/step1.bin")
    disk.save(2, "ckpt/step2.bin")
    (disk.work / "ckpt/latest").write_text("step2.bin")
    (disk.work / "ckpt/newest").symlink_to("step2.bin")
    (disk.work / "ckpt/step1.bin").unlink()
    for _ in range(2):
        disk.roll_back(1)
    good = "ckpt/step1.bin of 1"
    assert disk.files() == {
        "notes.txt": "mine",
        "ckpt/step1.bin": good,
        "ckpt/latest": "step1.bin",
        "ckpt/newest": good,
    }
    assert "ckpt/step2.bin of 2" in disk.files(aside=True).values()


def test_a_pattern_does_not_make_an_older_file_the_runs(disk):
    os.utime(disk.work / "notes.txt", (1, 1))
    (disk.work / "state.pkl").write_text("bad")
    line = inspect.by_glob(str(disk.work), 1, {}, [])
    custody.play(rollback.moves_for(rollback.Rollback(line, None, [str(disk.work)], 2, 3, str(disk.work), "job")))
    assert disk.files() == {"notes.txt": "mine"}


def test_backups_stay_only_of_what_was_replaced(disk):
    for name in ("same.zip", "appended.log", "replaced.h5", "removed.npz"):
        (disk.work / name).write_text("before")
    search = backups.Search(str(disk.work), "job", str(disk.home.state), folders=[str(disk.work)])
    for _ in range(2):
        disk.journal().carry_out(Purpose.BACKUP, 2, backups.moves_for, search)
    for name, text in (("same.zip", "before"), ("appended.log", "before, after"), ("replaced.h5", "after")):
        (disk.work / name).write_text(text)
    (disk.work / "removed.npz").unlink()
    assert sorted(map(os.path.basename, disk.journal().settle(2))) == ["removed.npz", "replaced.h5"]
    assert list(disk.files(aside=True).values()) == ["before", "before"]


def test_a_folder_that_the_run_had_only_begun_to_fill_goes_too_unless_it_holds_something_else(disk):
    disk.save(1, "step_1/model.bin")
    disk.save(2, "step_2/model.bin")
    (disk.work / "step_3").mkdir()
    begun = ["step_1/config.json", "step_2/config.json", "step_4/config.json", "step_5/config.json", "plots_6/a.png"]
    for name in (*begun, "step_5/mine.txt"):
        (disk.work / name).parent.mkdir(exist_ok=True)
        (disk.work / name).write_text(name)
    disk.roll_back(1, *(str(disk.work / name) for name in begun))
    assert sorted(os.listdir(disk.work)) == [ASIDE, "notes.txt", "plots_6", "step_1", "step_5"]
    assert sorted(disk.files(aside=True).values()) == [
        "step_2/config.json",
        "step_2/model.bin of 2",
        "step_4/config.json",
    ]


def test_a_job_in_the_root_folder_does_not_own_the_machine():
    assert {os.path.dirname(entry.path) for entry in inspect.new_files(["/", "/proc/self", "/sys"], 0, "")} <= {"/"}
