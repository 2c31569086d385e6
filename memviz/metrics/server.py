"""The HTTP server that Prometheus scrapes."""

import encodings.idna  # noqa: F401  (or a thread would import it, which a fork must not interrupt)
import functools
import os
import socket
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress

from memviz.capture.background import Deadline, start_thread
from memviz.metrics.client import prometheus_client
from memviz.metrics.families import Collector, Family
from memviz.model.faults import report_fault

# A scraper that hangs holds one of these threads until it times out.
MOST_REQUESTS = 16
PATIENCE_SECONDS = 10
TICK_SECONDS = 0.25

Routes = Mapping[str, Callable[[], list[Family]]]

_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def not_inherited(connection: socket.socket) -> socket.socket:
    """Has forked children close this socket, or they would keep it open after the parent ends."""
    _sockets.add(connection)
    return connection


def _close_inherited() -> None:
    while _sockets:
        with suppress(OSError):
            os.close(_sockets.pop().detach())


os.register_at_fork(after_in_child=_close_inherited)


class Listener:
    """Answers each connection to a socket on a thread of its own, and then closes it."""

    def __init__(self, listening: socket.socket, answer: Callable[[socket.socket], object]) -> None:
        self.socket, self._answer = not_inherited(listening), answer
        self._room, self._deadline = threading.Semaphore(MOST_REQUESTS), Deadline()
        self._closing, self._ended = False, threading.Event()
        listening.settimeout(TICK_SECONDS)
        start_thread(self._accept, self._deadline)

    @property
    def is_open(self) -> bool:
        return not self._closing and self.socket.fileno() >= 0

    def close(self) -> None:
        if self.is_open:
            self._closing = True
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)  # on Linux this wakes the thread
            self._ended.wait(PATIENCE_SECONDS)

    def _accept(self) -> None:
        while not self._closing:
            self._deadline.set(TICK_SECONDS)
            try:
                connection = not_inherited(self.socket.accept()[0])
            except TimeoutError:
                continue
            except OSError:  # closed, or out of descriptors
                self._ended.wait(0 if self._closing else TICK_SECONDS)
                continue
            if not self._room.acquire(blocking=False):
                connection.close()
                continue
            try:
                start_thread(functools.partial(self._serve, connection), Deadline())
            except RuntimeError:  # out of threads, or Python is ending
                self._room.release()
                connection.close()
        self.socket.close()
        self._ended.set()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(OSError):
                connection.settimeout(PATIENCE_SECONDS)
                self._answer(connection)
        except Exception as error:
            report_fault("answering for its metrics", error)
        finally:
            self._room.release()


class _Handler(prometheus_client.MetricsHandler):
    def __init__(self, routes: Routes, client: socket.socket) -> None:
        self._routes = routes
        super().__init__(client, ("", 0), None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        route = self._routes.get(self.path.partition("?")[0].rstrip("/") or "/metrics")
        if route is None:
            self.send_error(404, explain="Metrics are at /metrics")
            return
        try:
            families = route()
        except Exception as error:
            report_fault("reading its metrics", error)
            self.send_error(500, explain="The job's log has the cause")
            return
        self.registry = registry = prometheus_client.CollectorRegistry(
            auto_describe="?" in self.path
        )
        registry.register(Collector(lambda: families))
        super().do_GET()


class MetricsServer:
    """Serves until its watch is stopped. `port` is the real one, also when 0 was asked for."""

    def __init__(self, routes: Routes, port: int, host: str) -> None:
        self.host, self.port, self._routes = host, port, routes
        self._listener: Listener | None = None

    @property
    def url(self) -> str:
        return f"http://{join_address(self.host, self.port)}/metrics"

    @property
    def _is_open(self) -> bool:
        return self._listener is not None and self._listener.is_open

    def _open(self) -> None:
        kind, *_, place = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
        listening = socket.socket(kind)
        try:
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            listening.bind(place)
            listening.listen()
        except OSError:
            listening.close()
            raise
        self.port = listening.getsockname()[1]
        self._listener = Listener(listening, functools.partial(_Handler, self._routes))

    def _close(self) -> None:
        if self._listener is not None:
            self._listener.close()

    def __repr__(self) -> str:
        return f"{'Serving' if self._is_open else 'Not serving'} metrics at {self.url}"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
