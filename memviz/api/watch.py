"""`watch()`: wires the sources, the recorder and the readers together."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self, get_args

from memviz.analysis.summary import Summary
from memviz.api import failure_context
from memviz.api.live_data import CHANGING, LiveData
from memviz.api.recording import Run
from memviz.api.scalars import Scalars
from memviz.api.tracebacks import explain_after_this_cell, explain_errors
from memviz.capture._native import failure_listeners
from memviz.capture.recorder import HISTORY_EVENTS, RECORDER
from memviz.capture.source import DetailLevel, SourceOptions
from memviz.ledger._native import History
from memviz.libraries.choice import WatchTargets, choose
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


# A job adds a function here. Given a port, a host and a number of sites, it returns the job's own
# server if that one already serves there.
job_servers: "list[Callable[[int, str, int], MetricsServer | None]]" = []
_active: "Watch | None" = None
_running: "list[Watch]" = []


def watch(
    *libraries: object,
    detail: DetailLevel | None = None,
    history_events: int = HISTORY_EVENTS,
) -> "Watch":
    """Starts watching memviz's own allocators and the given libraries, also if they are imported
    later: "cupy", "pytorch", "jax", "rmm", "numba" and "numpy". A CuPy pool may be given too.

    With none named it watches all but NumPy, and that too if there is no GPU to use. `detail` is
    "full", the default, or "counters", which leaves out call sites. Your previous watch is stopped,
    and this one takes over its metrics. The watch of `memviz run` goes on beside it.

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
    targets = choose(libraries)
    with CHANGING:
        History(history_events, live=False)  # if there is no room for it, the old watch goes on
        exports = _active._stop() if _active is not None else None
        try:
            _active = Watch(targets, detail, history_events)
        except BaseException:
            if exports is not None:
                exports.close()
            raise
        _active._take_over(exports)
        return _active


def is_in_a_job() -> bool:
    """Whether `memviz run`, or one of its variables, watches this process too."""
    return bool(job_servers)


def current() -> "Watch | None":
    """The newest watch that is running, such as that of `%memviz` or of `memviz run`, or None.

    >>> with watch("numpy") as arrays:
    ...     current() is arrays
    True
    """
    return next(reversed(_running.copy()), None)


def running() -> "Watch | None":
    """The watch that `watch()` last started, unless it has stopped. Never that of a job."""
    return _active


class Watch(Run):
    """A window on the recorder, made by `watch()`. Its peaks and counts start when it does."""

    def __init__(
        self,
        targets: WatchTargets,
        detail: DetailLevel | None,
        history_events: int = HISTORY_EVENTS,
    ) -> None:
        """Starts a watch beside any others, as a job, a magic and the pytest marker do."""
        self._endings = ExitStack()
        self._exports: Exports | None = None
        self._last_summary: Summary | None = None
        options = SourceOptions(sites=detail != "counters", cupy_pools=targets.cupy_pools)
        with CHANGING:
            self.data: LiveData = LiveData(targets.libraries, options, history_events)
        self._endings.callback(self.data.leave)
        _running.append(self)
        self._endings.callback(_running.remove, self)
        self._scalars = Scalars(self.data)
        self._endings.callback(failure_context.all_is_told)
        failure_listeners.append(
            listener := functools.partial(failure_context.add_surroundings, self.data)
        )
        self._endings.callback(failure_listeners.remove, listener)
        try:
            failure_context.explain_earlier_failure(self.data)
        except Exception as error:
            report_fault("looking at an earlier out-of-memory error", error)
        except BaseException:
            self.stop()
            raise

    def _take_over(self, exports: "Exports | None") -> None:
        """Takes the previous watch's metrics, and hooks into the notebook. Only for `watch()`."""
        self._exports = exports
        if exports is not None:
            exports.feed.watch = self.data
        if (shell := ipython_shell()) is not None:
            self._endings.callback(explain_errors(shell, self.data))
            self.data.cell_times.start(shell)
            self._endings.callback(self.data.cell_times.stop)

    def stop(self) -> None:
        """Restores the libraries, stops the server and freezes the figures and the view."""
        with CHANGING:
            if self.data.is_live and (exports := self._stop()) is not None:
                exports.close()

    def _stop(self) -> "Exports | None":
        """Returns its metrics, still being served, for the caller to close or to pass on."""
        global _active
        self.data.end()
        exports, self._exports = self._exports, None
        _active = None if _active is self else _active
        try:
            self._endings.close()
            self._sum_up()
        except BaseException:
            if exports is not None:
                exports.close()
            raise
        return exports

    def _sum_up(self) -> None:
        try:
            self._last_summary = self.summary()
        except Exception as error:
            report_fault("summing up the watch", error)
        finally:
            if self._view is not None:
                self._view.stop()

    def summary(self) -> Summary:
        """Pools, top sites, synced buffers and findings. It prints well, and has `to_dict()`."""
        return self._last_summary or super().summary()

    def holders(self, count: int = 10, *, seconds: float = 3.0) -> "Holders":
        """Names what keeps the largest arrays of NumPy, CuPy, PyTorch and JAX alive, as of now.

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
        from memviz.holders.arrays import libraries_searched

        count = whole_number("count", count, 1)
        if isinstance(seconds, bool) or not (isinstance(seconds, int | float) and seconds > 0):
            raise ValueError(f"seconds must be a number above 0, not {seconds!r}.")
        pools = self.data.read_counters() if self.data.is_live else ()
        in_use = {
            (pool.name, pool.device): pool.counters.in_use_bytes
            for pool in pools
            if pool.name in libraries_searched()
        }
        return tabulate(take_census(count, seconds), in_use)

    def scalars(self) -> dict[str, int]:
        """A flat dict of bytes, for any logger, as in `wandb.log(watch.scalars())`.

        Its step peak is the most that was in use since the last call.

        >>> import numpy as np
        >>> with watch("numpy") as arrays:
        ...     size = np.zeros(2**26, "uint8").size
        ...     [arrays.scalars()["memviz/step_peak_bytes"] // 2**20 for _ in range(2)]
        [64, 0]
        """
        found = self._scalars.read()
        self._scalars.begin_step()
        return found

    def mark(self, name: str) -> None:
        """Names this moment on the timeline. On a stopped watch it does nothing."""
        name = checked_name(name)
        if self.data.is_live:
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
            of_jobs = filter(None, (server_at(port, host, sites) for server_at in job_servers))
            return next(of_jobs, None) or self._exported(sites).serve(port, host)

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

    def _checked_sites(self, sites: int) -> int:
        self._check_running()
        return whole_number("sites", sites, 0, MOST_SITES)

    def _exported(self, sites: int) -> "Exports":
        from memviz.metrics.exports import Exports
        from memviz.metrics.feed import Feed

        self._exports = self._exports or Exports(Feed(self.data))
        self._exports.feed.sites = sites
        return self._exports

    def _check_running(self) -> None:
        if not self.data.is_live:
            raise RuntimeError("This watch has stopped. Start another with memviz.watch().")

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        shell = ipython_shell()
        if shell is not None and _active is self and failure_context.out_of_memory_in(error):
            explain_after_this_cell(shell, self.data)
        self.stop()

    def __repr__(self) -> str:
        state = "running" if self.data.is_live else "stopped"
        return f"<memviz watch of {', '.join(self.data.libraries)} and its own allocators, {state}>"
