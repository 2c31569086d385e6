"""One device's part of a snapshot of this process, as a ledger."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from memviz.capture._native import number_frames
from memviz.capture.installed import is_installed
from memviz.ledger._native import PoolLedger, Sizes, scratch_ledger
from memviz.libraries.pytorch._native import StackNumbers, TraceDevice, TracePlayer, number_of_pool
from memviz.libraries.pytorch.settings import PoolId, Settings, no_split_ids, with_no_split
from memviz.libraries.pytorch.sites import is_python
from memviz.model.sites import Frame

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


def one_stack(stack: int) -> StackNumbers:
    return StackNumbers(lambda frames: stack)


def with_known_pools(settings: Settings | None) -> Settings | None:
    return with_no_split(settings, known_no_split, {n: number_of_pool(*n) for n in known_no_split})


def settings_in(snapshot: Mapping[str, Any]) -> Settings | None:
    settings = snapshot.get("allocator_settings")
    known_no_split.update(no_split_ids(snapshot["segments"], settings))
    return with_known_pools(settings)


def state_in(snapshot: Mapping[str, Any], index: int, stacks: StackNumbers) -> PoolLedger:
    segments = [segment for segment in snapshot["segments"] if segment["device"] == index]
    pools: set[Any] = {tuple(segment.get("segment_pool_id") or (0, 0)) for segment in segments}
    device = TraceDevice(stacks, {pool: number_of_pool(*pool) for pool in pools})
    for segment in segments:
        device.add_segment(segment)
    device.add_trace(())
    ledger = scratch_ledger()
    TracePlayer(device, ledger, Sizes(None)).load_start(1, 0)
    return ledger
