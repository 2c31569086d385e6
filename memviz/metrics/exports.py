"""The port and the registries that a watch feeds. They pass from each watch to the next."""

from contextlib import suppress
from typing import TYPE_CHECKING

from memviz.metrics.families import Collector
from memviz.metrics.feed import Feed
from memviz.metrics.server import MetricsServer, join_address

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class Exports:
    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._server: MetricsServer | None = None
        self._collectors: dict[CollectorRegistry, Collector] = {}

    def serve(self, port: int, host: str) -> MetricsServer:
        old = self._server
        if old is not None and old._is_open and host == old.host and port in (0, old.port):
            return old
        if old is not None and old.port == port:
            old._close()
        server = MetricsServer({"/metrics": self.feed.page}, port, host)
        try:
            server._open()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Can't serve metrics on {join_address(host, port)}: {error.strerror}. Pass "
                "another host or port, or port=0 for any free one.",
            ) from None
        self._server = server
        if old is not None:
            old._close()
        return server

    def register(self, registry: "CollectorRegistry") -> None:
        if registry not in self._collectors:
            collector = Collector(self.feed.page)
            registry.register(collector)
            self._collectors[registry] = collector

    def close(self) -> None:
        self.feed.close()
        if self._server is not None:
            self._server._close()
        for registry, collector in self._collectors.items():
            with suppress(KeyError):
                registry.unregister(collector)
