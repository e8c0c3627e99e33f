"""What passes between the agent and an ssh host."""

import os
import pickle
import subprocess
import sys
import zipfile

import pytest

from trainmedic.supervisord.executors import runtime
from trainmedic.supervisord.executors.ssh import connection


def test_what_is_sent_to_a_host_needs_only_the_standard_library(tmp_path):
    (tmp_path / "bundle.zip").write_bytes(runtime.bundle())
    files = zipfile.ZipFile(tmp_path / "bundle.zip").namelist()
    names = [name.removesuffix(".py").replace("/", ".") for name in files]
    code = f"import sys; sys.path.insert(0, 'bundle.zip'); import {', '.join(names)}"
    python = os.environ.get("TRAINMEDIC_OLD_PYTHON", sys.executable)
    assert subprocess.run([python, "-I", "-S", "-c", code], cwd=tmp_path, capture_output=True).stderr == b""


def test_a_host_cannot_make_the_agent_run_anything(tmp_path):
    (tmp_path / "answer").write_bytes(pickle.dumps(os.getcwd))
    with (tmp_path / "answer").open("rb") as answer, pytest.raises(pickle.UnpicklingError):
        connection._ReplyUnpickler(answer).load()
