"""CuPy imported after the watch is picked up. Takes `faked` or `gpu`."""

import os
import sys
import importlib.util
import memviz

watch = memviz.watch("cupy")
watch.summary()
assert "cupy" not in sys.modules and importlib.util.find_spec("cupy")
if sys.argv[1] == "faked":
    from tests.support import fake_cuda

    fake_cuda.install()
import cupy

assert not any("memviz" in type(x).__module__ for x in [*sys.meta_path, cupy.__loader__])
array = cupy.empty(1000, "uint8")
assert [p.requested_bytes for p in watch.summary().pools if p.name == "cupy"] == [1000]
os._exit(0)
