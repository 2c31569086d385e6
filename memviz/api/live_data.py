"""Reads the recorder for one watch, and asks its libraries for what they have not told yet."""

import importlib
from collections.abc import Collection, Sequence
from typing import cast

from memviz.capture import notices
from memviz.capture.locks import fork_safe_lock
from memviz.capture.recorder import RECORDER
from memviz.capture.sites import stack_of
from memviz.capture.source import DetailLevel, ReadLevel, Source
from memviz.devices import libcuda
from memviz.ledger._native import History
from memviz.ledger.ledger_set import Place
from memviz.ledger.playback import Playback
from memviz.libraries.choice import GPU_LIBRARIES
from memviz.libraries.outside import account_for_gpus
from memviz.model.readings import Cell, Part, PoolReading, Reading
from memviz.model.sites import Stack
from memviz.views.notebook.cells import CellTimes

CHANGING = fork_safe_lock()
"""Held while a watch starts, stops or is copied."""


class LiveData:
    """A watch's `RunData`. After `end()` it gives the figures of that moment."""

    label = "stopped"

    def __init__(self, libraries: Collection[str], detail: DetailLevel | None) -> None:
        self.sources = {
            name: cast(Source, importlib.import_module(f"memviz.libraries.{name}.source"))
            for name in libraries
        }
        self.detail = detail
        self.cell_times = CellTimes()
        self._playback: Playback | None = None
        self._last_reading: Reading | None = None

    @property
    def is_live(self) -> bool:
        return self._last_reading is None

    def end(self) -> None:
        self._playback = self.freeze()
        self._last_reading = self._playback.read(
            "buckets", "stacks", "timeline", "buffers", "evidence", "metric_counts"
        )

    def only_serve_metrics(self) -> None:
        if "pytorch" in self.sources:
            importlib.import_module("memviz.libraries.pytorch.source").only_serve_metrics()

    def sample(self, need: ReadLevel) -> None:
        """Asks the libraries, but not NVML."""
        if self.is_live:
            self._refresh_sources(need)

    def refresh(self, need: ReadLevel) -> None:
        if not self.is_live:
            return
        if need == "history":
            self.detail = self.detail or "full"  # someone wants more than metrics
        self._refresh_sources(need)
        if on_gpu := not self.sources.keys().isdisjoint(GPU_LIBRARIES):
            RECORDER.gpus = account_for_gpus(self.read_counters)
        notices.publish(watches_a_gpu=on_gpu, has_started_cuda=bool(libcuda.device_uuids()))

    def _refresh_sources(self, need: ReadLevel) -> None:
        for name, source in self.sources.items():
            try:
                source.refresh(need)
            except Exception as error:
                notices.lacks(name, error, "its figures may be out of date")

    def read_counters(self) -> tuple[PoolReading, ...]:
        self._refresh_sources("counters")
        return RECORDER.read(libraries=self.sources).pools

    def read(self, *parts: Part) -> Reading:
        self.refresh("history" if "stacks" in parts or "layout" in parts else "buckets")
        return self.peek(*parts)

    def peek(self, *parts: Part) -> Reading:
        reading = self._last_reading or RECORDER.read(*parts, libraries=self.sources)
        # If the watch stopped meanwhile, that reading may be of the next one's window.
        return self._last_reading or reading

    def catch_up(self) -> None:
        self.refresh("history")

    def revision(self) -> object:
        self.refresh("view")
        return RECORDER.revision, self.cell_times.revision

    def stack(self, number: int) -> Stack:
        return stack_of(number)

    def beginning(self) -> tuple[int, int]:
        run = self._playback or RECORDER
        return run.start_ns, run.start_cursor

    def places(self) -> list[Place]:
        return self._playback.places if self._playback else RECORDER.places(self.sources)

    def cells(self) -> Sequence[Cell]:
        return self.cell_times.all()

    def history(self) -> History:
        return RECORDER.history

    def freeze(self) -> Playback:
        # Before the lock: a stop holds it while it waits for the view, which may be our caller.
        if self._playback is not None:
            return self._playback
        with CHANGING:
            if self._playback is not None:
                return self._playback
            self.refresh("history")
            return RECORDER.as_playback(self.sources)
