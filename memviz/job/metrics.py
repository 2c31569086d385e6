"""One process's metrics in a job. Whatever goes wrong with them, it says so and the job goes on."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from memviz.api.watch import Watch
from memviz.capture import origin
from memviz.capture.locks import fork_safe_lock
from memviz.job.messages import say
from memviz.job.settings import Settings
from memviz.job.stand_in import Leftovers
from memviz.metrics.feed import Feed
from memviz.metrics.files import TargetFile, remove_dead_workers_files
from memviz.metrics.outlets import EXIT_SECONDS, Gateway, Outlet, Publisher, Textfile
from memviz.metrics.server import MetricsServer, join_address
from memviz.metrics.sharing import SharedPort
from memviz.model.errors import explain

PUSHES_IN_A_WINDOW = 4
# A process that ends this soon after running out of memory leaves its metrics for the alert.
KEEP_AFTER_FAILURE_SECONDS = 60

_FILES = (TargetFile, Textfile)


class JobMetrics:
    def __init__(self, settings: Settings, watch: Watch, *, is_first: bool) -> None:
        self._settings, self._watch, self._is_first = settings, watch, is_first
        self._lock, self._ended = fork_safe_lock(), False
        self._feed: Feed | None = None
        self._port: SharedPort | None = None
        self._target: TargetFile | None = None
        self._outlets: list[Outlet] = []
        self._publishers: list[Publisher] = []
        self._failed_at, self._rank = -math.inf, origin.rank()

    @property
    def begun(self) -> bool:
        return self._feed is not None

    def begin(self) -> None:
        settings = self._settings
        with self._lock:
            if self.begun or self._ended:
                return
            sites, window = settings.metrics_sites, settings.metrics_window
            feed = self._feed = Feed(self._watch.data, sites, window)
            feed.is_among_others = not self._is_first
            outlets = self._outlets
            if settings.metrics_push:
                outlets.append(Gateway(settings.metrics_push))
            if settings.metrics_textfile:
                outlets.append(Textfile(settings.metrics_textfile))
            self._publishers = [
                Publisher(feed, outlet, window / PUSHES_IN_A_WINDOW, _warn_of(outlet))
                for outlet in outlets
            ]
            if settings.metrics_port is not None:
                self._serve(feed, settings.metrics_port)

    def _serve(self, feed: Feed, base: int) -> None:
        offset, host = origin.local_rank() if base else 0, self._settings.metrics_host
        if base + offset > 65535:
            say(f"warning: there is no port {base} + {offset}. The job goes on without metrics.")
            return
        port = self._port = SharedPort(feed, base, offset, host, self._on_open, self._on_refusal)
        port.start()
        if port.is_member and self._is_first:
            say(f"serving metrics at {port.server.url}, which another memviz process shares")

    def _on_open(self) -> None:
        assert self._port is not None
        say(f"serving metrics at {self._port.server.url}")
        if folder := self._settings.metrics_file_sd:
            self._target = TargetFile(folder, self._port.server)
            try:
                self._target.write()
            except OSError as error:
                say(f"warning: Prometheus won't find this job: {explain(error)}. The job goes on.")

    def _on_refusal(self, error: OSError) -> None:
        assert self._port is not None
        server = self._port.server
        say(
            f"warning: can't serve metrics on {join_address(server.host, server.port)}: "
            f"{error.strerror}. The job goes on, and takes the port if it comes free."
        )

    def server_at(self, port: int, host: str, sites: int) -> MetricsServer | None:
        """The job's server, if the script's `serve_metrics()` asks for its port or for any port."""
        base, our_host = self._settings.metrics_port, self._settings.metrics_host
        if base is None or (port == 0 and host != our_host):
            return None
        if port in (0, base, base + origin.local_rank()):
            self.begin()
        elif self._port is None or port != self._port.server.port:
            return None
        if host != our_host:
            say(f"warning: the job serves port {port} on {our_host}, so it is not on {host}.")
        if self._feed is not None and sites:
            self._feed.sites = max(self._feed.sites, sites)
        return self._port.server if self._port else None

    def follow_rank(self) -> None:
        """Tells Prometheus at once that this process has become a rank, as under Lightning."""
        rank, self._rank = self._rank, origin.rank()
        if rank != self._rank:
            for publisher in self._publishers:
                publisher.hurry()
            with self._lock, suppress(OSError):
                if self._target is not None and not self._ended:
                    self._target.write()

    def on_failure(self) -> None:
        self.begin()
        if time.monotonic() > self._failed_at + 1:
            for publisher in self._publishers:
                publisher.hurry()
        self._failed_at = time.monotonic()

    @property
    def _has_just_failed(self) -> bool:
        return time.monotonic() < self._failed_at + KEEP_AFTER_FAILURE_SECONDS

    def leftovers(self) -> Leftovers:
        """Gives what `finish()` would remove now."""
        outlets = [] if self._has_just_failed else [self._target, *self._outlets]
        files = [each.path for each in outlets if isinstance(each, _FILES)]
        group = next((each.labels for each in outlets if isinstance(each, Gateway)), ())
        return Leftovers(
            tuple(map(str, files)), self._settings.metrics_push if group else None, group
        )

    def finish(self) -> None:
        with self._lock:
            self._ended = True
        for publisher in self._publishers:
            publisher.end(keep=self._has_just_failed)
        if self._port is not None:
            self._port.close(self._remove_target)
        deadline = time.monotonic() + EXIT_SECONDS
        for publisher in self._publishers:
            publisher.wait(deadline)
        if self._feed is not None:
            self._feed.close()
        for folder in (self._settings.metrics_file_sd, self._settings.metrics_textfile):
            if folder:
                remove_dead_workers_files(folder)

    def _remove_target(self) -> None:
        """A job that dies between two scrapes shows only as a target that has gone down."""
        if self._target is not None and not self._has_just_failed:
            self._target.remove()


def _warn_of(outlet: Outlet) -> Callable[[Exception], None]:
    def warn(error: Exception) -> None:
        cause = getattr(error, "reason", None)
        why = explain(cause if isinstance(cause, Exception) else error)
        say(f"warning: can't send metrics to {outlet.name}: {why}. The job goes on, and retries.")

    return warn
