"""See what holds your GPU memory, live in the notebook and in Prometheus.

The names below, `memviz.testing` and the callbacks of `memviz.integrations` are the whole public
interface; the modules behind them are not part of it.

Under `memviz run -m pytest` this is imported before pytest is, so: PYTEST_DONT_REWRITE
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("memviz.ledger._native") is None:
    raise ImportError(
        f"The memviz in {__path__[0]} has not been built. Run Python outside the clone to use an "
        "installed memviz, or build this one with `pip install --editable .`."
    )

from memviz.model.version import __version__ as __version__

if TYPE_CHECKING:
    from memviz.allocators._native import Block
    from memviz.allocators.allocator import Allocator
    from memviz.allocators.arena import ArenaPool
    from memviz.allocators.bucket import BucketPool
    from memviz.allocators.cupy_pool import CuPyPool
    from memviz.allocators.direct import DirectAllocator
    from memviz.allocators.host import HostAllocator
    from memviz.allocators.pinned import PinnedAllocator
    from memviz.allocators.pytorch_pool import PyTorchPool
    from memviz.allocators.synced import SyncedMemory
    from memviz.api.attached import attach
    from memviz.api.recording import Recording
    from memviz.api.recording import open as open
    from memviz.api.sizes import fit, predict
    from memviz.api.watch import Watch, current, watch
    from memviz.devices.cuda import CudaDevice
    from memviz.devices.host import HostDevice
    from memviz.devices.simulated import SimulatedDevice
    from memviz.model.errors import FormatError, InvalidFreeError, OutOfMemoryError
    from memviz.model.events import Head

# Without `open`, or `import *` would hide the built-in.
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
    "attach",
    "current",
    "fit",
    "predict",
    "watch",
]


def load_ipython_extension(shell: Any) -> None:
    from memviz.magics import MemvizMagics, await_if_needed

    shell.register_magics(MemvizMagics)
    if await_if_needed not in shell.input_transformers_post:
        shell.input_transformers_post.append(await_if_needed)


def unload_ipython_extension(shell: Any) -> None:
    shell.magics_manager.registry["MemvizMagics"].set_footer(False)


# Each name's module is loaded on first use. So importing memviz costs little, as in every pytest
# run, and under `memviz run` it is the script that imports NumPy.
_HOMES = {
    "Allocator": "allocators.allocator",
    "ArenaPool": "allocators.arena",
    "Block": "allocators._native",
    "BucketPool": "allocators.bucket",
    "CuPyPool": "allocators.cupy_pool",
    "CudaDevice": "devices.cuda",
    "DirectAllocator": "allocators.direct",
    "FormatError": "model.errors",
    "Head": "model.events",
    "HostAllocator": "allocators.host",
    "HostDevice": "devices.host",
    "InvalidFreeError": "model.errors",
    "OutOfMemoryError": "model.errors",
    "PinnedAllocator": "allocators.pinned",
    "PyTorchPool": "allocators.pytorch_pool",
    "Recording": "api.recording",
    "SimulatedDevice": "devices.simulated",
    "SyncedMemory": "allocators.synced",
    "Watch": "api.watch",
    "attach": "api.attached",
    "current": "api.watch",
    "fit": "api.sizes",
    "open": "api.recording",
    "predict": "api.sizes",
    "watch": "api.watch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("integrations", "testing"):
            return importlib.import_module(f"memviz.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'memviz' has no attribute {name!r}")
        module = importlib.import_module(f"memviz.{_HOMES[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
