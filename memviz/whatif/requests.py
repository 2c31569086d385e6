"""One pool's requests on one device, and the state that they start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memviz.ledger.playback import Playback
from memviz.model.readings import PoolReading
from memviz.whatif._native import Extraction, Steps


class EarlierState(NamedTuple):
    """A block that was live at the start."""

    address: int
    requested_bytes: int
    size_bytes: int
    stream: int
    stack: int
    slot: int
    pending: bool


class EarlierSegment(NamedTuple):
    address: int
    size_bytes: int
    stream: int
    private_pool: int
    is_expandable: bool
    simulated_address: int


@dataclass(frozen=True)
class Requests:
    steps: Steps
    labels: Sequence[int]
    """One for each step that allocates."""
    count: int
    start_ns: int
    blocks: tuple[EarlierState, ...]
    """By address, as are the segments."""
    segments: tuple[EarlierSegment, ...]
    has_pages: bool
    """Some segment was expandable."""
    knows_segments: bool
    start_reserved_bytes: int
    peak_reserved_bytes: int | None
    """As recorded, over these steps."""
    unseen_bytes: int
    """In use throughout, in blocks that were never seen. One of the `blocks` stands for them."""
    gaps: int
    lacks_the_first: bool

    @property
    def is_partial(self) -> bool:
        """Whether the pool was in use before the first step."""
        return bool(self.lacks_the_first or self.start_reserved_bytes or self.blocks)

    def peaks(self) -> tuple[int, int]:
        """The most that was requested, with the pending blocks and without."""
        pending = sum(block.requested_bytes for block in self.blocks if block.pending)
        return self.steps.peaks(sum(block.requested_bytes for block in self.blocks), pending)


def requests_of(playback: Playback, pool: PoolReading) -> Requests:
    (ledger,) = (place.ledger for place in playback.places if place.ledger.number == pool.number)
    pieces, counters = playback.latest_pieces(), pool.counters
    extraction = Extraction(ledger, sum(piece.events for piece in pieces))
    for piece in pieces:
        extraction.read(piece.unpack())
    segments = tuple(
        map(EarlierSegment._make, extraction.finish(pool.traits.replay_model == "cupy"))
    )
    blocks = sorted(map(EarlierState._make, extraction.earlier))
    unseen = 0 if pool.polled else max(counters.earlier_unattributed_bytes, 0)
    if unseen:
        slot = extraction.new_slot_for_the_start()
        blocks.insert(0, EarlierState(0, unseen, unseen, 0, 0, slot, False))

    lacks_the_first = (pieces[0].first if pieces else playback.cursor) > playback.start_cursor
    start = max(counters.reserved_bytes - extraction.change, 0)
    peak = start + extraction.highest if lacks_the_first else counters.peak_reserved_bytes
    return Requests(
        steps=extraction.steps,
        labels=extraction.labels,
        count=extraction.requests,
        start_ns=extraction.start_ns if lacks_the_first else playback.start_ns,
        blocks=tuple(blocks),
        segments=segments,
        has_pages=extraction.has_pages,
        knows_segments=not extraction.gaps and sum(s.size_bytes for s in segments) == start,
        start_reserved_bytes=start,
        peak_reserved_bytes=None if "peak_reserved_bytes" in pool.unknown else peak,
        unseen_bytes=unseen,
        gaps=extraction.gaps,
        lacks_the_first=lacks_the_first,
    )
