"""`watch()`: wires the sources, the recorder and the readers together."""

import importlib
from collections.abc import Collection
from types import ModuleType
from typing import TYPE_CHECKING, Literal, Protocol, Self

from memviz.analysis.summary import Summary
from memviz.core._stacks import capture_stacks
from memviz.core.locks import fork_safe_lock
from memviz.core.names import checked_name
from memviz.core.origin import this_process
from memviz.core.playback import Playback, pieces_of
from memviz.core.readings import Part, Reading
from memviz.core.recorder import HISTORY_EVENTS, RECORDER
from memviz.core.sites import Site, site_of
from memviz.core.units import whole_number
from memviz.devices.default import cupy_is_installed, gpu_is_present
from memviz.recording import Run

if TYPE_CHECKING:
    from memviz.metrics.server import MetricsServer

LIBRARIES = ("cupy", "numpy")


class Follower(Protocol):
    """Passes from each watch to the next, as the recording of `memviz run` does."""

    def watch_started(self, watch: "Watch") -> None: ...
    def watch_stopping(self, watch: "Watch") -> None: ...
    def watch_stopped(self) -> None:
        """No other takes its place, unless this calls `resume()`."""


followers: list[Follower] = []
_active: "Watch | None" = None
_changing = fork_safe_lock()


def watch(
    *libraries: str,
    detail: Literal["full", "counters"] = "full",
    history_events: int = HISTORY_EVENTS,
) -> "Watch":
    """Starts watching memviz's own allocators and the given libraries, "cupy" and "numpy".

    With none named: CuPy, also if it is imported later, and NumPy if CuPy has no GPU to use.
    `detail="counters"` leaves out call sites. A watch that is running is stopped, and this one
    takes over its metrics port.

    >>> import numpy as np
    >>> with watch("numpy") as arrays:
    ...     image = np.zeros((1024, 1024), "uint8")
    >>> arrays.summary().sites[0].in_use_bytes
    1048576
    """
    global _active
    if detail not in ("full", "counters"):
        raise ValueError(f'detail must be "full" or "counters", not {detail!r}.')
    history_events = whole_number("history_events", history_events, 0, 2**40)
    sources = _sources(_pick(libraries))
    with _changing:
        RECORDER.history.resize(history_events)
        new, server = Watch(sources), None
        if _active is not None:
            server, _active._server = _active._server, None
            _active._stop()
        _active, new._server = new, server
        try:
            new._start(capture_sites=detail == "full")
        except BaseException:
            new.stop()
            raise
        return new


def resume(libraries: Collection[str], detail: str) -> "Watch":
    """A watch that goes on with the window of the one that has just stopped."""
    global _active
    with _changing:
        _active = Watch(_sources(libraries))
        _active._start(capture_sites=detail == "full", new_window=False)
        return _active


def _sources(libraries: Collection[str]) -> dict[str, ModuleType]:
    return {name: importlib.import_module(f"memviz.sources.{name}") for name in libraries}


def _pick(libraries: tuple[str, ...]) -> tuple[str, ...]:
    for name in libraries:
        if name not in LIBRARIES:
            raise ValueError(
                f'Can\'t watch {name!r}. Name "cupy" or "numpy"; memviz\'s own allocators are '
                "always watched."
            )
    if "cupy" in libraries and not cupy_is_installed():
        raise ValueError('Can\'t watch "cupy": it is not installed.')
    return libraries or (("cupy",) if gpu_is_present() and cupy_is_installed() else LIBRARIES)


class Watch(Run):
    """A window on the recorder, made by `watch()`. Its peaks and counts start when it does."""

    def __init__(self, sources: dict[str, ModuleType]) -> None:
        self._sources = sources
        self._server: MetricsServer | None = None
        self._playback: Playback | None = None
        self._last_reading: Reading | None = None
        self._last_summary: Summary | None = None

    def _start(self, capture_sites: bool, new_window: bool = True) -> None:
        capture_stacks(capture_sites)
        for source in self._sources.values():
            source.start()
        if new_window:
            RECORDER.begin_window()
        if self._server is not None:
            self._server._read_from(self._read)
        for follower in followers:
            follower.watch_started(self)

    def stop(self) -> None:
        """Restores the libraries, stops the server and freezes the figures and the view."""
        with _changing:
            if _active is self:
                self._stop()
                for follower in followers:
                    follower.watch_stopped()
                if _active is None:
                    RECORDER.end_window()

    def _stop(self) -> None:
        global _active
        for follower in followers:
            follower.watch_stopping(self)
        self._playback = self._freeze()
        self._last_reading = self._playback.read("buckets", "stacks", "timeline", "buffers")
        self._label = "stopped"
        for source in self._sources.values():
            source.stop()
        _active = None
        capture_stacks(True)
        self._last_summary = self.summary()
        if self._server is not None:
            self._server._close()
        if self._view is not None:
            self._view.stop()

    def summary(self) -> Summary:
        """Pools, top sites and synced buffers. It prints as tables, and has `to_dict()`."""
        return self._last_summary or super().summary()

    def mark(self, name: str) -> None:
        """Names this moment on the timeline. On a stopped watch it does nothing."""
        name = checked_name(name)
        if _active is self:
            RECORDER.mark(name)

    def serve_metrics(self, port: int = 9464, host: str = "127.0.0.1") -> "MetricsServer":
        """Serves Prometheus metrics until `stop()`. Port 0 picks a free one; see the result's
        `url`. Calling it again keeps the server, or moves it to another address."""
        from memviz.metrics.server import MetricsServer

        port = whole_number("port", port, 0, 65535)
        if not isinstance(host, str) or not host:
            raise ValueError(f'host must be an address such as "0.0.0.0", not {host!r}.')
        with _changing:
            self._check_running()
            old = self._server
            if old is not None and old._is_at(port, host):
                return old
            if old is not None and old.port == port:
                old._close()
            self._server = MetricsServer(self._read, port, host)
            if old is not None:
                old._close()
            return self._server

    def _check_running(self) -> None:
        if _active is not self:
            raise RuntimeError("This watch has stopped. Start another with memviz.watch().")

    def _refresh(self) -> None:
        if self._last_reading is None:
            for source in self._sources.values():
                source.refresh()

    def _read(self, *parts: Part) -> Reading:
        if self._last_reading is not None:
            return self._last_reading
        self._refresh()
        reading = RECORDER.read(*parts, libraries=self._sources)
        # If the watch stopped meanwhile, that reading may be of the next one's window.
        return self._last_reading or reading

    def _revision(self) -> object:
        self._refresh()
        return RECORDER.revision

    def _site_of(self, stack: int) -> Site:
        return site_of(stack)

    def _freeze(self) -> Playback:
        with _changing:
            if self._playback is not None:
                return self._playback
            self._refresh()
            checkpoint = RECORDER.checkpoint(RECORDER.places(self._sources))
            records, lost, _ = RECORDER.history.since(RECORDER.start_cursor, checkpoint["cursor"])
            playback = Playback.restore(checkpoint, RECORDER.names())
            playback.pieces = list(pieces_of(records, RECORDER.start_cursor + lost))
            playback.origin = this_process()
            return playback

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = "running" if _active is self else "stopped"
        return f"<memviz watch of {', '.join(self._sources)} and its own allocators, {state}>"
