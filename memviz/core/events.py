"""What an event is.

Every event has a time, a thread and a subject: a pool's number, or for `TRANSITION` and `COPY` a
buffer's, or for `MARK` a mark's. The other fields depend on the kind:

    kind        address  size              amount            code
    ALLOCATE    block    in use            requested         Outcome
    FREE        block    in use            requested
    RESERVE     segment  its size
    RELEASE     segment  its size
    FLUSH                bytes released                      Cause
    FAILURE                                requested
    SAMPLE               pool's in use     pool's reserved
    GAP                  bytes of segments whose layout is no longer known
    TRANSITION           buffer's size                       Call; `before` and `after` are Heads
    COPY                 bytes copied      nanoseconds       Call; `after` is the side written

A `FREE` carries the stack of its allocation. An asynchronous copy is two events: the bytes when
it is queued, and the time once it is known.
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


class Cause(enum.IntEnum):
    """Why a pool released its cache."""

    ASKED = 1
    HEADROOM = 2
    REFUSED = 3
    CLOSED = 4


class Outcome(enum.IntEnum):
    """Whether an allocation came from the pool's cache."""

    UNKNOWN = 0
    HIT = 1
    MISS = 2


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


RECORD = struct.Struct("=5q3I4B")


def decode(records: bytes) -> Iterator[Event]:
    return map(Event._make, RECORD.iter_unpack(records))
