"""Runs one allocator through a pool's requests."""

import bisect
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from memviz.allocators.allocator import Allocator
from memviz.allocators.pytorch_pool import PyTorchPool
from memviz.devices.simulated import SimulatedDevice
from memviz.model.events import SHARED_STREAM
from memviz.whatif._native import Player
from memviz.whatif.models import Model
from memviz.whatif.recorded import Recorded
from memviz.whatif.requests import EarlierSegment, EarlierState, Requests

NEVER = 2**63 - 1
STEPS_AT_A_TIME = 2**15
"""Other threads and Ctrl-C get their turn in between."""


class ReplayOutcome(NamedTuple):
    peak_bytes: int
    driver_calls: int
    flushes: int
    """The flushes that the program did not ask for."""
    failed_at: int | None
    """The step whose request it refused, or -1 for a block from the start."""
    got_to_the_end: bool
    """It refused nothing that the recorded pool met."""
    attempts_met: int
    capacities: range
    """The capacities under which it would do just the same, unless it `asked_for_room`."""
    asked_for_room: bool

    @property
    def fits(self) -> bool:
        return self.failed_at is None


class Replay:
    """If `warm`, the allocator first gets the segments that the recorded pool had at the start.
    With `blocks`, it is called as a program would call it, and its ledger hears of each block."""

    def __init__(
        self,
        requests: Requests,
        recorded: Recorded,
        model: Model,
        device: SimulatedDevice,
        *,
        warm: bool,
        blocks: bool,
    ) -> None:
        self._requests, self._model, self._device, self._warm = requests, model, device, warm
        with self._blaming():
            self.pool = model.make(device)
        if not isinstance(self.pool, Allocator):
            raise ValueError(f"{model.spec} must make a memviz.Allocator, and made {self.pool!r}.")
        if [shard.device for shard in self.pool._shards or ()] != [device]:
            raise ValueError(
                f"{model.spec} must use the device that it is given: have it take `device` first, "
                "and pass that to super().__init__()."
            )
        self._shard = self.pool._shards[0]
        self._player = Player(
            requests.steps,
            self.pool,
            device,
            blocks=blocks,
            follows_addresses=not model.is_monotonic,
        )
        self._player.set_time(requests.start_ns)
        self._calls, self._no_split_pools = deque(recorded.calls), recorded.no_split_pools
        self._obey(None)
        while self._calls and self._calls[0][0] <= requests.start_ns:
            self._obey(self._calls.popleft()[1])

    def _obey(self, call: str | None) -> None:
        if isinstance(self.pool, PyTorchPool):
            self.pool._obey(call, self._no_split_pools)

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            if self._model.family is not None:
                raise
            raise ValueError(
                f"{self._model.spec} failed in the replay, with {type(error).__name__}: {error}"
            ) from error

    def start(self) -> bool:
        """Allocates the blocks that were live at the start, and gives whether they fit."""
        segments = self._requests.segments
        starts = [segment.address for segment in segments]
        homes = [_home(block, segments, starts) for block in self._requests.blocks]
        try:
            with self._blaming():
                shifts = self._adopt(homes) if self._warm and self._has_room() else {}
                for block, home in zip(self._requests.blocks, homes, strict=True):
                    address = block.address + shifts[home] if home in shifts else 0
                    self._player.load(block, home.private_pool if home else 0, address)
        except MemoryError:
            return False
        return True

    def _has_room(self) -> bool:
        nbytes, settings = self._requests.start_reserved_bytes, self._model.pytorch
        if settings and settings.expandable_segments and self._device._is_a_cap:
            nbytes -= settings.page_bytes(nbytes)  # its last page may have gone past the cap
        try:
            self._device._claim(nbytes)
        except MemoryError:
            return False
        return self._shard.cache is not None

    def _adopt(self, homes: list[EarlierSegment | None]) -> dict[EarlierSegment | None, int]:
        """Hands the pool the recorded segments, and gives how far each one's address has moved."""
        sizes = {home: b.size_bytes for home, b in zip(homes, self._requests.blocks, strict=True)}
        shifts: dict[EarlierSegment | None, int] = {}
        ranges: dict[int, int] = {}
        for segment in self._requests.segments:
            address, size = segment.address, segment.size_bytes
            stream = segment.stream
            if stream != SHARED_STREAM:
                stream = self._player.stream_in(max(stream, ~stream), segment.private_pool)
            if segment.is_expandable and isinstance(self.pool, PyTorchPool):
                shifts[segment] = self.pool._adopt_pages(
                    self._shard, address, size, sizes.get(segment), stream, ranges
                )
            else:
                self._device._aim(segment.simulated_address, size, segment.simulated_address)
                self.pool._adopt_segment(self._shard, size, stream)
                shifts[segment] = next(reversed(self._shard.segments)) - address
        return shifts

    def finish(self, has_started: bool) -> ReplayOutcome:
        player, device = self._player, self._device
        failed_at, calls_before = None if has_started else -1, device._calls
        if isinstance(self.pool, PyTorchPool):
            self.pool._wait_for_streams = player.wait_for_streams
        try:
            with self._blaming():
                while has_started and player.position < len(self._requests.steps):
                    if player.play(STEPS_AT_A_TIME, self._calls[0][0] if self._calls else NEVER):
                        self._obey(self._calls.popleft()[1])
        except MemoryError:
            failed_at = player.position
        finally:
            if isinstance(self.pool, PyTorchPool):
                self.pool._wait_for_streams = None  # or only the collector could free the two
        return ReplayOutcome(
            peak_bytes=device._peak_bytes,
            driver_calls=device._calls - calls_before,
            flushes=self._shard.ledger.counters["flushes"] - player.asked_flushes,
            failed_at=failed_at if player.refused_at is None else player.refused_at,
            got_to_the_end=failed_at is None,
            attempts_met=player.attempts_met,
            capacities=range(device._most_granted, device._least_refused),
            asked_for_room=device._was_asked_for_room,
        )

    def pinned_bytes(self) -> int:
        """Releases the cache, and gives what is left."""
        self.pool.release_cached()
        return self._device._reserved_bytes


def _home(
    block: EarlierState, segments: tuple[EarlierSegment, ...], starts: list[int]
) -> EarlierSegment | None:
    index = bisect.bisect_right(starts, block.address) - 1
    is_inside = index >= 0 and block.address < starts[index] + segments[index].size_bytes
    return segments[index] if is_inside else None
