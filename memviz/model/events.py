"""What an event is.

Every event has a time, a thread and a subject: the number of a pool, of a buffer (from `OPEN` to
`CLOSE` below), or of a mark's name. The other fields depend on the kind:

    kind        address  size              amount            code
    ALLOCATE    block    in use            requested         Outcome
    PENDING     block    in use            requested
    FREE        block    in use            requested         1 if it was pending
    RESERVE     segment  its size          private pool      1 if it is expandable
    RELEASE     segment  its size          private pool      1 if it is expandable
    FLUSH                bytes released                      Cause
    FAILURE     see code                   requested         1 if `address` is the free bytes
    SAMPLE      change   pool's in use     pool's reserved   (the change in reserved is in `stream`)
    GAP                  bytes of segments whose layout is no longer known
    LOST        block    in use            requested         1 if it was pending
    FOUND       block    in use            requested         the same; `before` is 1 if it lasted
    FOUND_SEGMENT        as RESERVE
    TALLY                a value                             Tally
    RELABEL     block    in use            requested         1 if it holds only from now on
    OPEN                 buffer's size
    TRANSITION           buffer's size                       Call; `before` and `after` are Heads
    COPY                 bytes copied      nanoseconds       Call; `after` is the side written, and
                                                             `before` a Check
    CLOSE                buffer's size
    MARK                                                     Edge

A `FAILURE` whose `before` is 1 has the size of the segment that was needed, not of the request.
A `FREE` carries the stack of its allocation. A block that waits for another stream is `PENDING`:
it is no longer in use, but is requested and takes its place until its `FREE`. An expandable
segment is reserved and released in parts, and parts that touch are one segment. An asynchronous
copy is two events: the bytes when it is queued, and the time once it is known.

An event of a block, and a `FAILURE`, has a `label` (see labels.py). A `RELABEL` gives a block a new
one in place of `old_label`, and has the time of the block's allocation in `stream`.

Where a pool's events are missing, a `GAP` is followed by a `LOST` for each block that did not last
through it, by the samples from then, and by all the segments and blocks that were `FOUND` at its
end. Only the samples change the totals.

Recordings hold these records, so a number or a meaning, once given, stays.
"""

import enum
import struct
from collections.abc import Iterator
from typing import NamedTuple


class Kind(enum.IntEnum):
    ALLOCATE = 1
    FREE = 2
    RESERVE = 3
    RELEASE = 4
    FLUSH = 5
    FAILURE = 6
    TRANSITION = 7
    COPY = 8
    MARK = 9
    SAMPLE = 10
    GAP = 11
    PENDING = 12
    OPEN = 13
    CLOSE = 14
    LOST = 15
    FOUND = 16
    FOUND_SEGMENT = 17
    TALLY = 18
    RELABEL = 19


BUFFER_KINDS = frozenset({Kind.OPEN, Kind.TRANSITION, Kind.COPY, Kind.CLOSE})


class Edge(enum.IntEnum):
    """A mark is a moment, or one end of a named stretch of time."""

    MOMENT = 0
    BEGIN = 1
    END = 2


class Cause(enum.IntEnum):
    """Why a pool released its cache."""

    UNKNOWN = 0
    ASKED = 1
    HEADROOM = 2
    REFUSED = 3
    CLOSED = 4


class Outcome(enum.IntEnum):
    """Whether an allocation came from the pool's cache."""

    UNKNOWN = 0
    HIT = 1
    MISS = 2


class Check(enum.IntEnum):
    """Whether an upload had anything new in it."""

    NOT_MADE = 0
    UNCHANGED = 1
    CHANGED = 2


class Tally(enum.IntEnum):
    """What a library's own counters tell beyond a sample."""

    # The value is added to a count.
    ALLOCATIONS = 1
    FREES = 2
    HITS = 3
    MISSES = 4
    FAILURES = 5
    RETRIES = 6
    GAPS = 7
    # The value is so many bytes from now on. A limit of 0 is none.
    REQUESTED = 8
    LIMIT = 9
    PLAN_CACHE = 10
    # The value was reached at some time since the last sample.
    PEAK_REQUESTED = 11
    PEAK_IN_USE = 12
    PEAK_RESERVED = 13
    # The peak in use was higher by the value than the blocks came to.
    PEAK_SHORTFALL = 14


COUNTED = {
    "allocations": Tally.ALLOCATIONS,
    "frees": Tally.FREES,
    "hits": Tally.HITS,
    "misses": Tally.MISSES,
    "failures": Tally.FAILURES,
    "retries": Tally.RETRIES,
}
"""The counts that a tally adds to, by their names in a ledger."""


class Head(enum.Enum):
    """Which copy of a `SyncedMemory` holds the current data."""

    UNINITIALIZED = 0
    HEAD_AT_CPU = 1
    HEAD_AT_GPU = 2
    SYNCED = 3


class Call(enum.IntEnum):
    """The `SyncedMemory` method behind a transition or a copy."""

    CPU_DATA = 1
    GPU_DATA = 2
    MUTABLE_CPU_DATA = 3
    MUTABLE_GPU_DATA = 4
    SET_CPU_DATA = 5
    SET_GPU_DATA = 6
    ASYNC_GPU_PUSH = 7


EARLIER_STACK = 3
"""The stack number of blocks that a process had before its watch."""
SHARED_STREAM = -1
"""The stream of a segment that any stream may draw on."""


class Event(NamedTuple):
    time_ns: int
    address: int
    size: int
    amount: int
    stream: int
    subject: int
    stack: int
    thread: int
    kind: int
    code: int
    before: int
    after: int
    label: int = 0
    old_label: int = 0


RECORD = struct.Struct("<5q3I4B2I")


def decode(records: bytes) -> Iterator[Event]:
    return map(Event._make, RECORD.iter_unpack(records))
