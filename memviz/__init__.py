"""See what holds your GPU memory, live in the notebook and in Prometheus.

The names below and `memviz.testing` are the whole public interface; the modules behind them are
not part of it.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("memviz.core._ledger") is None:
    raise ImportError(
        f"The memviz in {__path__[0]} has not been built. Run Python outside the clone to use an "
        "installed memviz, or build this one with `pip install --editable .`."
    )

from memviz.allocators._shard import Block
from memviz.allocators.allocator import Allocator
from memviz.allocators.arena import ArenaPool
from memviz.allocators.bucket import BucketPool
from memviz.allocators.cupy_pool import CuPyPool
from memviz.allocators.direct import DirectAllocator
from memviz.allocators.pinned import PinnedAllocator
from memviz.allocators.pytorch_pool import PyTorchPool
from memviz.api import Watch, watch
from memviz.core.errors import FormatError, InvalidFreeError, OutOfMemoryError
from memviz.core.events import Head
from memviz.core.version import __version__ as __version__
from memviz.devices.cuda import CudaDevice
from memviz.devices.host import HostDevice
from memviz.devices.simulated import SimulatedDevice
from memviz.recording import Recording
from memviz.recording import open as open  # not in __all__, or `import *` would hide the built-in

if TYPE_CHECKING:
    from memviz.allocators.host import HostAllocator
    from memviz.allocators.synced import SyncedMemory

__all__ = [
    "Allocator",
    "ArenaPool",
    "Block",
    "BucketPool",
    "CuPyPool",
    "CudaDevice",
    "DirectAllocator",
    "FormatError",
    "Head",
    "HostAllocator",
    "HostDevice",
    "InvalidFreeError",
    "OutOfMemoryError",
    "PinnedAllocator",
    "PyTorchPool",
    "Recording",
    "SimulatedDevice",
    "SyncedMemory",
    "Watch",
    "watch",
]


def load_ipython_extension(shell: Any) -> None:
    from memviz.magics import MemvizMagics

    shell.register_magics(MemvizMagics)


def unload_ipython_extension(shell: Any) -> None:
    shell.magics_manager.registry["MemvizMagics"].set_footer(False)


# These import NumPy, which under `memviz run` is for the script to do.
_ON_FIRST_USE = {"HostAllocator": "host", "SyncedMemory": "synced"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "testing":
            return importlib.import_module("memviz.testing")
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'memviz' has no attribute {name!r}")
        module = importlib.import_module(f"memviz.allocators.{_ON_FIRST_USE[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_ON_FIRST_USE})
