"""Progress lines, device tables, and the files in deploy/."""

import json
import math
import os
import subprocess

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support.harness import ROOT, Metrics, program, shared
from trainmedic.deploy import dashboards
from trainmedic.exporters import metrics, progress
from trainmedic.exporters.devices import ascend, selection
from trainmedic.exporters.protocol.devices import Device


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        (
            "{'loss': '3.854', 'grad_norm': 'inf', 'learning_rate': '0.09', 'epoch': '0.07'}",
            (None, 3.854, math.inf, 0.09),
        ),
        (
            "Epoch 1:  40%|████ | 20/50 [00:01<00:02, 12.5it/s, v_num=3, val_loss=0.9, train_loss=0.25]",
            (20, 0.25, None, None),
        ),
        (
            " iteration  10/ 500 | learning rate: 1.5E-05 | lm loss: 9.8E+00 | loss scale: 4096.0 | grad norm: 2.5 |",
            (10, 9.8, 2.5, 1.5e-5),
        ),
        ("[INFO] [logging.py:96:log_dist] [Rank 0] step=200, skipped=3, lr=[0.0001, 0.0001]", (200, None, None, 1e-4)),
        (
            "Epoch(train)  [1][ 50/7330]  base_lr: 2e-02 lr: 1.9e-03  grad_norm: 4.5  loss: 1.75  loss_cls: 0.5",
            (50, 1.75, 4.5, 1.9e-3),
        ),
        ("Train: 0 [ 100/1251 (  8%)]  Loss: 6.91 (6.93)  Time: 0.3s  LR: 1.000e-05", (100, 6.91, None, 1e-5)),
        ("DLL 2024-01-01 - Epoch: 0 Iteration: 20  train.loss : 6.5  train.lr : 0.25", (20, 6.5, None, 0.25)),
        ('DLLL {"type": "LOG", "step": [0, 20], "data": {"train.loss": 6.5}}', (20, 6.5, None, None)),
        ("step=12 loss=-0.5 lr=3e-4 gnorm=1", (12, -0.5, 1, 3e-4)),
        ("{'eval_loss': nan}", None),
        ("Test: [10/50] Loss: 0.5", None),
        ("loss scale: 1024, max_grad_norm=1.0, loss information", None),
    ],
)
def test_progress_lines(line, numbers):
    assert progress.parse(line) == numbers


@given(st.floats(allow_nan=False), st.sampled_from(["loss {}", "loss={},", "'loss': '{}'", "Loss: {} (1.0)"]))
def test_any_printed_loss_is_read_back(value, form):
    assert progress.parse(form.format(value)).loss == value


NPU_SMI = """
| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
+===========================+===============+====================================================+
| 4     910B2               | OK            | 101.4       46                0    / 0             |
| 0                         | 0000:01:00.0  | 7           0    / 0          60509/ 65536         |
| 5     910B2               | Alarm         | -           36                0    / 0             |
| 0                         | 0000:02:00.0  | 0           2777 / 15039      0    / 32768         |
+---------------------------+---------------+----------------------------------------------------+
| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |
| 4       0                 | 380066        | python                   | 5170                    |
| No running processes found in NPU 5                                                            |
"""


def test_npu_smi(tmp_path, monkeypatch):
    (tmp_path / "npu-smi").write_text(f"#!/bin/sh\ncat <<'END'{NPU_SMI}END\n")
    (tmp_path / "npu-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    first, second = ascend.read()
    assert (first.index, first.processes) == (4, {380066: 5170 << 20})
    assert first.values == {
        "up": 1,
        "power_watts": 101.4,
        "temperature_celsius": 46,
        "utilization_ratio": 0.07,
        "memory_used_bytes": 60509 << 20,
        "memory_total_bytes": 65536 << 20,
    }
    assert (second.values["up"], second.values["memory_total_bytes"]) == (0, 32768 << 20)
    assert "power_watts" not in second.values
    assert selection.of_rank([first, second], {"kind": "npu", "index": 0, "visible": "1"}, 7) is second


def test_a_rank_is_joined_by_uuid_and_never_by_cudas_numbering():
    found = [Device(0, "GPU-aaa", "", "cuda", processes={7: 1}), Device(1, "GPU-bbb", "", "cuda")]
    assert selection.of_rank(found, {"kind": "cuda", "index": 0, "uuid": "bbb"}, 7) is found[1]
    assert selection.of_rank(found, {"kind": "cuda", "index": 1, "uuid": None}, 8) is None


def test_every_metric_is_documented_and_passes_promtool():
    page = metrics.render([({"job_name": "a"}, dict.fromkeys(metrics.METRICS, math.nan))])
    subprocess.run([program("promtool"), "check", "metrics"], input=page, check=True)
    manual = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in metrics.METRICS if f"`{name}`" not in manual] == []


@given(st.text(st.characters(codec="utf-8")), st.floats(allow_nan=False))
def test_any_label_and_value_are_read_back(name, value):
    page = metrics.render([({"job_name": name}, {"rank_loss": value, "rank_step": None})])
    assert [(s.labels, s.value) for s in Metrics(page.decode()).samples] == [({"job_name": name}, value)]


def test_the_dashboards_are_current():
    assert {path.name: path.read_text() for path in dashboards.FOLDER.iterdir()} == dashboards.build()


@pytest.mark.parametrize("name", ["fleet", "job", "gpus"])
def test_a_dashboard_fits_grafanas_schemas(name):
    def check(document, schema_name, part=None):
        schema = json.loads((shared("grafana-schemas") / f"{schema_name}.jsonschema.json").read_text())
        jsonschema.validate(document, {**schema, "$ref": f"#/definitions/{part}"} if part else schema)

    board = json.loads((dashboards.FOLDER / f"{name}.json").read_text())
    check(board, "dashboard")
    for panel in board["panels"]:
        check(panel["options"], "timeseries", "Options")
        check(panel["fieldConfig"]["defaults"].get("custom", {}), "timeseries", "FieldConfig")
        check(panel["targets"][0], "prometheus")


def test_prometheus_takes_the_configuration_and_the_rules_fire():
    for words in (["check", "config", "prometheus.yml"], ["test", "rules", "rules_test.yml"]):
        subprocess.run([program("promtool"), *words], cwd=ROOT / "deploy/prometheus", check=True)


def test_compose_mounts_what_exists():
    services = yaml.safe_load((ROOT / "deploy/compose.yml").read_text())["services"]
    mounts = [volume.split(":")[0] for service in services.values() for volume in service["volumes"]]
    assert [(ROOT / "deploy" / mount).is_dir() for mount in mounts if mount.startswith(".")] == [True] * 4
