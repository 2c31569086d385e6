"""With no GPU the default is the host, and asking for CUDA says why not."""

import memviz
import pytest

assert memviz.BucketPool().device.name == memviz.SyncedMemory(1).device.name == "host"
with pytest.raises(RuntimeError, match="HostDevice"):
    memviz.CudaDevice(0)
