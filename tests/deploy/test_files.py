"""The files in deploy/."""

import json
import subprocess

import jsonschema
import pytest
import yaml

from support.harness import ROOT, program, shared
from trainmedic.deploy import dashboards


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
