"""The Grafana dashboards. `python -m trainmedic.deploy.dashboards` writes them to grafana/dashboards."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as model

FOLDER = Path(__file__).parent / "grafana" / "dashboards"
_SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
_JOB = '{job_id="$job_id"}'
_RANKS = '{job_id="$job_id",rank=~"$rank"}'
_GPUS = '{host=~"$host",gpu=~"$gpu"}'
_BY_JOB, _BY_RANK, _BY_GPU = "{{job_name}} ({{job_id}})", "rank {{rank}}", "{{host}} GPU {{gpu}}"


class Graph(NamedTuple):
    title: str
    unit: str
    legend: str
    query: str
    logarithmic: bool = False


_FLEET = (
    Graph("Jobs by state", "none", "{{state}}", "sum by (state) (trainmedic_job_state)"),
    Graph("Steps, by job", "none", _BY_JOB, "max by (job_id, job_name) (trainmedic_rank_step)"),
    Graph("Goodput", "percentunit", _BY_JOB, "trainmedic_job_goodput_ratio"),
    Graph("Restarts by cause", "none", "{{category}}", "sum by (category) (trainmedic_job_restarts_total)"),
    Graph(
        "GPU use, by job", "percentunit", _BY_JOB, "avg by (job_id, job_name) (trainmedic_rank_gpu_utilization_ratio)"
    ),
    Graph("GPU use, by host", "percentunit", "{{host}}", "avg by (host) (trainmedic_gpu_utilization_ratio)"),
    Graph("Host memory available", "bytes", "{{host}}", "trainmedic_host_memory_available_bytes"),
    Graph("Alerts waiting", "none", "{{channel}}", "trainmedic_alerts_pending"),
)
_STEP_TIME = f"(trainmedic_rank_step_duration_seconds{_JOB})"
_ONE_JOB = (
    Graph("Loss", "none", _BY_RANK, f"trainmedic_rank_loss{_RANKS}"),
    Graph("Gradient norm", "none", _BY_RANK, f"trainmedic_rank_grad_norm{_RANKS}", True),
    Graph("Learning rate, as applied", "sci", _BY_RANK, f"trainmedic_rank_learning_rate{_RANKS}"),
    Graph("Gradient norm, peak of the last minute", "none", _BY_RANK, f"trainmedic_rank_grad_norm_max{_RANKS}", True),
    Graph("Each rank's own gradient norm", "none", _BY_RANK, f"trainmedic_rank_local_grad_norm{_RANKS}", True),
    Graph(
        "Largest layer norms", "none", "{{layer}}", f"max by (layer) (trainmedic_rank_layer_grad_norm{_RANKS})", True
    ),
    Graph("Step", "none", _BY_RANK, f"trainmedic_rank_step{_RANKS}"),
    Graph("Step time", "s", _BY_RANK, f"trainmedic_rank_step_duration_seconds{_RANKS}"),
    Graph("Step-time skew", "s", "slowest less fastest", f"max{_STEP_TIME} - min{_STEP_TIME}"),
    Graph("Waiting for data", "percentunit", _BY_RANK, f"trainmedic_rank_data_wait_ratio{_RANKS}"),
    Graph("GPU utilisation", "percentunit", _BY_RANK, f"trainmedic_rank_gpu_utilization_ratio{_RANKS}"),
    Graph("GPU memory", "bytes", _BY_RANK, f"trainmedic_rank_gpu_memory_used_bytes{_RANKS}"),
    Graph("Resident memory", "bytes", _BY_RANK, f"trainmedic_rank_resident_memory_bytes{_RANKS}"),
    Graph("Checkpoint disk, free", "bytes", "free", f"trainmedic_job_checkpoint_disk_free_bytes{_JOB}"),
)
_DEVICES = (
    Graph("Utilisation", "percentunit", _BY_GPU, f"trainmedic_gpu_utilization_ratio{_GPUS}"),
    Graph("Memory in use", "bytes", _BY_GPU, f"trainmedic_gpu_memory_used_bytes{_GPUS}"),
    Graph("Temperature", "celsius", _BY_GPU, f"trainmedic_gpu_temperature_celsius{_GPUS}"),
    Graph("Power", "watt", _BY_GPU, f"trainmedic_gpu_power_watts{_GPUS}"),
    Graph("Clock", "hertz", _BY_GPU, f"trainmedic_gpu_sm_clock_hertz{_GPUS}"),
    Graph("Devices throttled", "none", "{{reason}}", f"sum by (reason) (trainmedic_gpu_throttled{_GPUS})"),
    Graph("ECC errors", "none", _BY_GPU + " {{type}}", f"trainmedic_gpu_ecc_errors_total{_GPUS}"),
    Graph("Xid events", "none", _BY_GPU + " Xid {{xid}}", f"trainmedic_gpu_xid_errors_total{_GPUS}"),
)


def _panel(number: int, graph: Graph) -> Any:
    query = prometheus.Dataquery().expr(graph.query).legend_format(graph.legend).ref_id("A")
    legend = common.VizLegendOptions().show_legend(True).display_mode(kinds.LegendDisplayMode.LIST)
    panel = timeseries.Panel().id(number).title(graph.title).unit(graph.unit).datasource(_SOURCE).with_target(query)
    if graph.logarithmic:
        panel.scale_distribution(common.ScaleDistributionConfig().type(kinds.ScaleDistribution.LOG).log(10))
    if graph.legend == _BY_JOB:
        url = "/d/trainmedic-job?var-job_id=${__field.labels.job_id}&${__url_time_range}"
        panel.data_links([dashboard.DashboardLink("Open this job").url(url)])
    return panel.legend(legend.placement(kinds.LegendPlacement.BOTTOM)).span(12).height(8)


def _variable(name: str, series: str, several: bool) -> Any:
    variable = dashboard.QueryVariable(name).datasource(_SOURCE).query(f"label_values({series}, {name})")
    variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    if several:
        return variable.sort(model.VariableSort.NUMERICAL_ASC).multi(True).include_all(True).all_value(".*")
    return variable.sort(model.VariableSort.NUMERICAL_DESC)


def _board(name: str, title: str, graphs: tuple[Graph, ...], *variables: Any) -> Any:
    board = dashboard.Dashboard(f"trainmedic: {title}").uid(f"trainmedic-{name}").tags(["trainmedic"])
    board.refresh("10s").time("now-1h", "now").tooltip(model.DashboardCursorSync.CROSSHAIR)
    board.link(
        dashboard.DashboardLink("trainmedic")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags(["trainmedic"])
        .keep_time(True)
    )
    for variable in (dashboard.DatasourceVariable("datasource").type("prometheus"), *variables):
        board.with_variable(variable)
    for number, graph in enumerate(graphs, 1):
        board.with_panel(_panel(number, graph))
    return board


def build() -> dict[str, str]:
    """Each file's name and content."""
    restarts = dashboard.AnnotationQuery().name("Restarts").datasource(_SOURCE).enable(True).icon_color("red")
    restarts.expr(f"trainmedic_job_last_restart_timestamp_seconds{_JOB} * 1000").use_value_for_time(True)
    job = _variable("job_id", "trainmedic_job_state", several=False)
    rank = _variable("rank", f"trainmedic_rank_step{_JOB}", several=True)
    places = (_variable(name, "trainmedic_gpu_up", several=True) for name in ("host", "gpu"))
    boards = {
        "fleet": _board("fleet", "fleet", _FLEET),
        "job": _board("job", "job", _ONE_JOB, job, rank).annotation(restarts.title_format("Restart: {{category}}")),
        "gpus": _board("gpus", "GPUs", _DEVICES, *places),
    }
    documents = {name: json.loads(JSONEncoder().encode(board.build())) for name, board in boards.items()}
    return {
        f"{name}.json": json.dumps(document, indent=1, sort_keys=True) + "\n" for name, document in documents.items()
    }


if __name__ == "__main__":
    for file, content in build().items():
        (FOLDER / file).write_text(content)
