"""The HTTP server that Prometheus scrapes."""

import os
import weakref
from collections.abc import Callable

from prometheus_client import CollectorRegistry, start_http_server

from memviz.core.readings import Reading
from memviz.metrics.collector import LedgerCollector

_serving: "weakref.WeakSet[MetricsServer]" = weakref.WeakSet()


class MetricsServer:
    """Serves until its watch is stopped. `port` is the real one, also when 0 was asked for."""

    def __init__(self, read: Callable[[], Reading], port: int, host: str) -> None:
        self._collector = LedgerCollector(read)
        registry = CollectorRegistry()
        registry.register(self._collector)
        try:
            self._http, self._thread = start_http_server(port, host, registry)
        except OSError as error:
            raise OSError(
                error.errno,
                f"Can't serve metrics on {host}:{port}: {error.strerror}. Pass another host or "
                "port, or port=0 for any free one.",
            ) from None
        self._thread.name = "memviz-metrics"
        self.host = host
        self.port: int = self._http.server_address[1]
        _serving.add(self)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}/metrics"

    def _is_at(self, port: int, host: str) -> bool:
        return self in _serving and host == self.host and port in (0, self.port)

    def _read_from(self, read: Callable[[], Reading]) -> None:
        self._collector.read = read

    def _close(self) -> None:
        if self in _serving:
            _serving.discard(self)
            self._http.shutdown()
            self._http.server_close()
            self._thread.join()

    def __repr__(self) -> str:
        return f"{'Serving' if self in _serving else 'No longer serving'} metrics at {self.url}"


def _leave_ports_to_parent() -> None:
    # A forked child has the socket but no thread, and would hold the port after its parent.
    while _serving:
        _serving.pop()._http.socket.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_ports_to_parent)
