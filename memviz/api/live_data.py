"""Reads one watch's window, and asks the sampler for what its libraries have not told yet."""

import importlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from memviz.capture import notices
from memviz.capture.locks import fork_safe_lock
from memviz.capture.sampler import SAMPLER
from memviz.capture.sites import site_of, source_of, stack_of
from memviz.capture.source import ReadLevel, Source, SourceOptions
from memviz.capture.window import Window
from memviz.devices import libcuda
from memviz.ledger._native import History
from memviz.ledger.ledger_set import Place
from memviz.ledger.playback import Playback
from memviz.libraries.outside import account_for_gpus
from memviz.model.keepers import Keeper
from memviz.model.readings import Cell, Part, PoolReading, Reading
from memviz.model.sites import Frame, Stack
from memviz.model.traits import is_on_gpu
from memviz.views.notebook.cells import CellTimes

CHANGING = fork_safe_lock()
"""Held while a watch starts, stops or is copied."""
_REMARKING = fork_safe_lock()
SEARCH_SECONDS = 2.0


class LiveData:
    """A watch's `RunData`. After `end()` it gives the figures of that moment."""

    label = "stopped"

    def __init__(
        self, libraries: Collection[str], options: SourceOptions, history_events: int
    ) -> None:
        self.libraries = tuple(libraries)
        sources = {
            name: cast(Source, importlib.import_module(f"memviz.libraries.{name}.source"))
            for name in libraries
        }
        self.cell_times = CellTimes()
        self._playback: Playback | None = None
        self._last_reading: Reading | None = None
        try:
            SAMPLER.sample(libraries, "history")  # what another watch has yet to see is not ours
            SAMPLER.follow(self, sources, options)
            self.window = Window(self.libraries, history_events)
        except BaseException:
            SAMPLER.leave(self)
            raise

    @property
    def is_live(self) -> bool:
        return self._last_reading is None

    def end(self) -> None:
        """Freezes the figures. The libraries are followed until `leave()`."""
        self._playback = self.freeze()
        self._last_reading = self._playback.read(
            "buckets", "stacks", "timeline", "buffers", "evidence", "metric_counts"
        )

    def leave(self) -> None:
        SAMPLER.leave(self)
        self.window.close()

    def start_again_in_child(self, *, can_use_a_gpu: bool) -> None:
        """Begins new peaks and counts in a forked process, with nothing of its parent's."""
        self.libraries = tuple(n for n in self.libraries if can_use_a_gpu or not is_on_gpu(n))
        self.window.close()
        self.window = Window(self.libraries, self.window.history_events, for_a_child=True)

    def note_the_programs_end(self) -> None:
        self.remark(ends_at_exit=True)

    def remark(self, **changes: Any) -> None:
        with _REMARKING:
            self.window.remarks = replace(self.window.remarks, **changes)

    def refresh(self, need: ReadLevel) -> None:
        """Asks the libraries and NVML."""
        if not self.is_live:
            return
        SAMPLER.sample(self.libraries, need)
        if on_gpu := any(map(is_on_gpu, self.libraries)):
            self.window.gpus = account_for_gpus(self.read_counters)
        notes = notices.current(watches_a_gpu=on_gpu, has_started_cuda=bool(libcuda.device_uuids()))
        if notes != self.window.remarks.notes:
            self.remark(notes=notes)

    def read_counters(self) -> tuple[PoolReading, ...]:
        SAMPLER.sample(self.libraries, "counters")
        return self.window.read().pools

    def read(self, *parts: Part) -> Reading:
        self.refresh("history" if "stacks" in parts or "layout" in parts else "counters")
        return self.peek(*parts)

    def peek(self, *parts: Part) -> Reading:
        reading = self._last_reading or self.window.read(*parts)
        # If the watch stopped meanwhile, the next one may have started those ledgers again.
        return self._last_reading or reading

    def catch_up(self) -> None:
        self.refresh("history")

    def revision(self) -> object:
        self.refresh("counters")
        return self.window.revision, self.cell_times.revision

    def stack(self, number: int) -> Stack:
        return stack_of(number)

    def source(self, stack: int) -> Mapping[Frame, str]:
        return source_of(stack)

    def keepers(self, address: int | None = None) -> Sequence[Keeper]:
        from memviz.holders.keepers import find_keepers

        if not self.is_live:
            return self.window.remarks.keepers
        self.catch_up()
        return find_keepers(self.places(), site_of, SEARCH_SECONDS, "now", address=address)

    def beginning(self) -> tuple[int, int]:
        return self.window.start_ns, self.window.start_cursor

    def places(self) -> list[Place]:
        return self._playback.places if self._playback else self.window.places()

    def cells(self) -> Sequence[Cell]:
        return self.cell_times.all()

    def history(self) -> History:
        return self.window.history

    def freeze(self) -> Playback:
        # Before the lock: a stop holds it while it waits for the view, which may be our caller.
        if self._playback is not None:
            return self._playback
        with CHANGING:
            if self._playback is not None:
                return self._playback
            self.refresh("history")
            return self.window.as_playback()
