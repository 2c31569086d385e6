"""See what holds your GPU memory, live in the notebook and in Prometheus.

The names below are the whole public interface; the modules behind them are not part of it.
"""

import importlib.util

if importlib.util.find_spec("memviz.core._ledger") is None:
    raise ImportError(
        f"The memviz in {__path__[0]} has not been built. Run Python outside the clone to use an "
        "installed memviz, or build this one with `pip install --editable .`."
    )

from memviz.allocators._shard import Block
from memviz.allocators.allocator import Allocator
from memviz.allocators.arena import ArenaPool
from memviz.allocators.bucket import BucketPool
from memviz.allocators.direct import DirectAllocator
from memviz.allocators.host import HostAllocator
from memviz.allocators.pinned import PinnedAllocator
from memviz.allocators.synced import SyncedMemory
from memviz.api import Watch, watch
from memviz.core.errors import InvalidFreeError, OutOfMemoryError
from memviz.core.events import Head
from memviz.devices.cuda import CudaDevice
from memviz.devices.host import HostDevice

__version__ = "0.1.0"

__all__ = [
    "Allocator",
    "ArenaPool",
    "Block",
    "BucketPool",
    "CudaDevice",
    "DirectAllocator",
    "Head",
    "HostAllocator",
    "HostDevice",
    "InvalidFreeError",
    "OutOfMemoryError",
    "PinnedAllocator",
    "SyncedMemory",
    "Watch",
    "watch",
]
