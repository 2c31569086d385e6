"""One device's part of a live snapshot, made ready for a ledger."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memviz.capture._native import NO_STACK, number_frames
from memviz.capture.installed import is_installed
from memviz.ledger._native import PoolLedger, Sizes, scratch_ledger
from memviz.libraries.pytorch._native import (
    StackNumbers,
    TraceDevice,
    TracePlayer,
    could_have_begun,
)
from memviz.libraries.pytorch.pieces import Trace
from memviz.libraries.pytorch.settings import PoolId, no_split_ids, with_no_split
from memviz.libraries.pytorch.sites import is_python
from memviz.model.sites import Frame

Segments = Sequence[Mapping[str, Any]]

_private_pools: dict[PoolId, int] = {}
known_no_split: set[PoolId] = set()


def stack_numbers(without_python: int) -> StackNumbers:
    """In the recorder's numbers. The autograd engine's threads start in C++, so a block that the
    backward pass makes has no Python stack, or one that begins inside PyTorch."""
    package = os.path.dirname(getattr(sys.modules.get("torch"), "__file__", None) or "?") + os.sep

    def number(frames: tuple[Frame, ...]) -> int:
        python = list(filter(is_python, frames))
        return (
            number_frames(python, python[-1][0].startswith(package), is_installed)
            if python
            else without_python
        )

    return StackNumbers(number)


def no_stacks() -> StackNumbers:
    return StackNumbers(lambda frames: NO_STACK)


@dataclass(frozen=True)
class Pull:
    segments: Segments
    trace: Trace
    settings: Mapping[str, Any] | None
    stacks: StackNumbers
    time_ns: int
    """On the recorder's clock, just before it was taken."""
    shift_ns: int = 0
    """Turns the trace's times into the recorder's."""
    skips_nothing: bool = True

    @classmethod
    def of(cls, snapshot: Mapping[str, Any], index: int, **more: Any) -> "Pull":
        traces = snapshot.get("device_traces") or ()
        segments = [segment for segment in snapshot["segments"] if segment["device"] == index]
        settings = snapshot.get("allocator_settings")
        known_no_split.update(no_split_ids(segments, settings))
        return cls(
            segments,
            traces[index] if index < len(traces) else (),
            with_no_split(settings, known_no_split, _private_pools),
            **more,
        )

    def rewound(self, entries: Trace = ()) -> TraceDevice:
        device = TraceDevice(self.stacks, _private_pools)
        for segment in self.segments:
            device.add_segment(segment)
        device.add_trace(entries)
        device.rewind()
        return device if not entries or could_have_begun(device) else self.rewound()

    def steps_from_a_known_state(self, entries: Trace) -> TraceDevice:
        """PyTorch copies the trace and then the segments, so a thread can get in between."""
        device = self.rewound(entries)
        if self.skips_nothing and (device.lacks_ends or device.lacks_starts or not len(device)):
            device = TraceDevice(self.stacks, _private_pools)
            device.add_trace(entries)
        return device

    def start_of(self, device: TraceDevice) -> PoolLedger:
        ledger = scratch_ledger()
        TracePlayer(device, ledger, Sizes(self.settings)).load_start(self.time_ns, 0)
        return ledger

    def end(self) -> PoolLedger:
        return self.start_of(self.rewound())

    def play(self, device: TraceDevice, ledger: PoolLedger, from_ns: int) -> None:
        TracePlayer(device, ledger, Sizes(self.settings)).play(
            from_ns, 0, self.shift_ns, self.time_ns
        )
