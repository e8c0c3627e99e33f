"""The one thing that the agent serves over TCP."""

import errno
import http.server
import socket
import threading
from collections.abc import Callable, Iterable

import prometheus_client

from ....exporters import metrics
from ..context import Context


class _Server(http.server.ThreadingHTTPServer):
    def __init__(self, address: tuple[str, int], handler: type[prometheus_client.MetricsHandler]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)

    def server_bind(self) -> None:
        super(http.server.HTTPServer, self).server_bind()  # HTTPServer's own waits for a reverse DNS look-up


class _Handler(prometheus_client.MetricsHandler):
    timeout = 30

    def do_GET(self) -> None:
        if self.path.partition("?")[0].rstrip("/") in ("", "/metrics"):
            super().do_GET()
        else:
            self.send_error(404, "Only /metrics is served here")


class MetricsServer:
    def __init__(self, context: Context, rows: Callable[[], Iterable[metrics.Row]]) -> None:
        self._context, registry = context, metrics.registry(rows)
        for own in (
            prometheus_client.ProcessCollector,
            prometheus_client.PlatformCollector,
            prometheus_client.GCCollector,
        ):
            own(registry=registry)  # the agent's own CPU, memory and open files
        self._handler = _Handler.factory(registry)
        self.url: str | None = None
        self._address: tuple[str, int] | None = None
        self._server: _Server | None = None

    def listen(self) -> None:
        """Serve where the configuration says. Called again and again: the port may come free, or change."""
        wanted = self._context.config.listen
        if self._server and wanted != self._address:
            self._server.shutdown()
            self._server.server_close()
            self._server = self.url = None
        if wanted and not self._server:
            host = f"[{wanted[0]}]" if ":" in wanted[0] else wanted[0]
            try:
                self._server = _Server(wanted, self._handler)
            except OSError as error:
                why = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
                self._context.report(
                    "metrics",
                    f"Metrics cannot be served on {host}:{wanted[1]}: {why}. Jobs still run. "
                    f"Choose another address with [metrics] listen in {self._context.home.config}.",
                )
                return
            threading.Thread(target=self._server.serve_forever, daemon=True).start()
            self._address, self.url = wanted, f"http://{host}:{self._server.server_address[1]}/metrics"
        self._context.problems.pop("metrics", None)
