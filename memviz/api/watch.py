"""`watch()`: wires the sources, the recorder and the readers together."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Protocol, Self, get_args

from memviz.analysis.summary import Summary
from memviz.api import failure_context
from memviz.api.live_data import CHANGING, LiveData
from memviz.api.recording import Run
from memviz.api.tracebacks import explain_after_this_cell, explain_errors
from memviz.capture import notices
from memviz.capture._native import capture_stacks
from memviz.capture.recorder import HISTORY_EVENTS, RECORDER
from memviz.capture.source import DetailLevel, SourceOptions
from memviz.ledger._native import History
from memviz.libraries.choice import choose
from memviz.metrics.bounds import MOST_SITES
from memviz.model.faults import report_fault
from memviz.model.names import checked_name
from memviz.model.sites import ipython_shell
from memviz.model.units import whole_number

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from memviz.holders import Holders
    from memviz.metrics.exports import Exports
    from memviz.metrics.server import MetricsServer


class WatchListener(Protocol):
    """Passes from each watch to the next, as the recording of `memviz run` does."""

    def watch_started(self, watch: "Watch") -> None: ...
    def watch_stopping(self, watch: "Watch") -> None: ...
    def watch_stopped(self) -> None:
        """No other takes its place, unless this calls `resume()`."""

    def server_at(self, port: int, host: str, sites: int) -> "MetricsServer | None":
        """Its own, if that serves this port."""


followers: list[WatchListener] = []
_active: "Watch | None" = None


def watch(
    *libraries: object,
    detail: DetailLevel | None = None,
    history_events: int = HISTORY_EVENTS,
) -> "Watch":
    """Starts watching memviz's own allocators and the given libraries, also if they are imported
    later: "cupy", "pytorch", "rmm", "numba" and "numpy". A CuPy pool may be given too.

    With none named it watches all but NumPy, and that too if there is no GPU to use. `detail` is
    "full" or "counters", which leaves out call sites. Left out it is full, but for PyTorch in a
    job that only serves metrics. A watch that is running is stopped, and this one takes over its
    metrics.

    >>> import numpy as np
    >>> with watch("numpy") as arrays:
    ...     image = np.zeros((1024, 1024), "uint8")
    >>> arrays.summary().sites[0].in_use_bytes
    1048576
    """
    global _active
    if detail not in (*get_args(DetailLevel), None):
        raise ValueError(f'detail must be "full" or "counters", not {detail!r}.')
    history_events = whole_number("history_events", history_events, 0, 2**40)
    names, cupy_pools = choose(libraries)
    with CHANGING:
        History(history_events)  # if there is no room for it, the running watch goes on
        new = Watch(names, detail)
        if (old := _active) is not None:
            old._stop(successor=new)
        _active = new
        try:
            RECORDER.history.resize(history_events)
            new._start(cupy_pools=cupy_pools)
        except BaseException:
            new.stop()
            raise
        return new


def running() -> "Watch | None":
    return _active


def resume(libraries: Collection[str], detail: DetailLevel | None) -> "Watch":
    """A watch that goes on with the window of the one that has just stopped."""
    global _active
    with CHANGING:
        RECORDER.history.resize(HISTORY_EVENTS)
        _active = Watch(libraries, detail)
        _active._start(new_window=False)
        return _active


class Watch(Run):
    """A window on the recorder, made by `watch()`. Its peaks and counts start when it does."""

    def __init__(self, libraries: Collection[str], detail: DetailLevel | None) -> None:
        self.data: LiveData = LiveData(libraries, detail)
        self._end_explaining: Callable[[], None] = lambda: None
        self._exports: Exports | None = None
        self._last_summary: Summary | None = None

    def _start(self, *, new_window: bool = True, cupy_pools: tuple[object, ...] = ()) -> None:
        sites = self.data.detail != "counters"
        capture_stacks(sites)
        notices.clear()
        RECORDER.gpus = ()
        for source in self.data.sources.values():
            source.start(SourceOptions(sites, new_window, cupy_pools))
        if new_window:
            RECORDER.begin_window()
        RECORDER.history.describe_failure = functools.partial(
            failure_context.add_surroundings, self.data.read_counters
        )
        try:
            if new_window:
                failure_context.explain_earlier_failure(self.data.read_counters, self.data.sources)
        except Exception as error:
            report_fault("looking at an earlier out-of-memory error", error)
        if (shell := ipython_shell()) is not None:
            self._end_explaining = explain_errors(shell, self.data.catch_up, self.summary)
            self.data.cell_times.start(shell)
        if self._exports is not None:
            self._exports.feed.watch = self.data
        for follower in followers:
            follower.watch_started(self)

    def stop(self) -> None:
        """Restores the libraries, stops the server and freezes the figures and the view."""
        with CHANGING:
            if self._is_running:
                self._stop()

    def _stop(self, successor: "Watch | None" = None) -> None:
        """A successor takes over the metrics, unless this is interrupted."""
        global _active
        for follower in followers:
            follower.watch_stopping(self)
        self.data.end()
        RECORDER.history.describe_failure = None
        failure_context.all_is_told()
        self._end_explaining()
        self.data.cell_times.stop()
        for name, source in self.data.sources.items():
            try:
                source.stop()
            except Exception as error:
                report_fault(f"restoring {name}", error)
        _active = None
        capture_stacks(True)
        try:
            self._sum_up()
        except BaseException:
            self._leave_no_successor()
            raise
        if successor is None:
            self._leave_no_successor()
        else:
            successor._exports, self._exports = self._exports, None

    def _sum_up(self) -> None:
        try:
            self._last_summary = self.summary()
        except Exception as error:
            report_fault("summing up the watch", error)
        finally:
            if self._view is not None:
                self._view.stop()

    def _leave_no_successor(self) -> None:
        if self._exports is not None:
            self._exports.close()
        for follower in followers:
            follower.watch_stopped()
        if _active is None:
            RECORDER.end_window()

    def summary(self) -> Summary:
        """Pools, top sites, synced buffers and findings. It prints well, and has `to_dict()`."""
        return self._last_summary or super().summary()

    def holders(self, count: int = 10, *, seconds: float = 3.0) -> "Holders":
        """Names what keeps the largest arrays of NumPy, CuPy and PyTorch alive, as they are now.

        It searches for about `seconds` at most, nearest your own variables first, and keeps no
        reference. Arrays from before the watch are found too.

        >>> import numpy as np
        >>> def main():
        ...     results = [np.zeros(10), np.zeros(2**24)]
        ...     with watch("numpy") as arrays:
        ...         return arrays.holders()[0].name
        >>> main()
        'main(): results[1]'
        """
        from memviz.holders import tabulate, take_census

        count = whole_number("count", count, 1)
        if isinstance(seconds, bool) or not (isinstance(seconds, int | float) and seconds > 0):
            raise ValueError(f"seconds must be a number above 0, not {seconds!r}.")
        pools = self.data.read_counters() if self._is_running else ()
        in_use = {
            (pool.name, pool.device): pool.counters.in_use_bytes
            for pool in pools
            if pool.name in ("cupy", "pytorch", "numpy")
        }
        return tabulate(take_census(count, seconds), in_use)

    @property
    def _is_running(self) -> bool:
        return _active is self

    def _program_has_ended(self) -> None:
        RECORDER.remarks = dataclasses.replace(RECORDER.remarks, ends_at_exit=True)

    def mark(self, name: str) -> None:
        """Names this moment on the timeline. On a stopped watch it does nothing."""
        name = checked_name(name)
        if self._is_running:
            RECORDER.mark(name)

    def serve_metrics(
        self, port: int = 9464, host: str = "127.0.0.1", *, sites: int = 0
    ) -> "MetricsServer":
        """Serves Prometheus metrics until `stop()`. Port 0 picks a free one; see the result's
        `url`. Calling it again keeps the server, or moves it to another address. `sites` is how
        many of each pool's top lines get a series."""
        port = whole_number("port", port, 0, 65535)
        if not isinstance(host, str) or not host:
            raise ValueError(f'host must be an address such as "0.0.0.0", not {host!r}.')
        with CHANGING:
            sites = self._checked_sites(sites)
            of_jobs = filter(None, (each.server_at(port, host, sites) for each in followers))
            server = next(of_jobs, None) or self._exported(sites).serve(port, host)
            self._suit_detail_to_metrics(sites)
            return server

    def register_metrics(
        self, registry: "CollectorRegistry | None" = None, *, sites: int = 0
    ) -> None:
        """Adds the metrics to your own prometheus_client registry, or else to its default one,
        until `stop()`.

        >>> from prometheus_client import CollectorRegistry
        >>> with watch("numpy") as arrays:
        ...     arrays.register_metrics(registry := CollectorRegistry())
        ...     "memviz_in_use_bytes" in [metric.name for metric in registry.collect()]
        True
        """
        from prometheus_client import REGISTRY

        if registry is not None and not hasattr(registry, "register"):
            raise TypeError(f"registry must be a CollectorRegistry, not {registry!r}.")
        with CHANGING:
            sites = self._checked_sites(sites)
            self._exported(sites).register(REGISTRY if registry is None else registry)
            self._suit_detail_to_metrics(sites)

    def _checked_sites(self, sites: int) -> int:
        self._check_running()
        return whole_number("sites", sites, 0, MOST_SITES)

    def _suit_detail_to_metrics(self, sites: int) -> None:
        if sites:
            self.data.detail = self.data.detail or "full"
        if self.data.detail is None and ipython_shell() is None:
            self.data.only_serve_metrics()

    def _exported(self, sites: int) -> "Exports":
        from memviz.metrics.exports import Exports
        from memviz.metrics.feed import Feed

        self._exports = self._exports or Exports(Feed(self.data))
        self._exports.feed.sites = sites
        return self._exports

    def _check_running(self) -> None:
        if not self._is_running:
            raise RuntimeError("This watch has stopped. Start another with memviz.watch().")

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        shell = ipython_shell()
        if shell is not None and self._is_running and failure_context.out_of_memory_in(error):
            explain_after_this_cell(shell, self.data.catch_up, self.summary)
        self.stop()

    def __repr__(self) -> str:
        state = "running" if self._is_running else "stopped"
        return f"<memviz watch of {', '.join(self.data.sources)} and its own allocators, {state}>"
