"""With PyTorch's caching off, the summary says why it has no pool."""

import memviz
from tests.support.live import MiB, empty

import torch  # noqa: F401

watch = memviz.watch("pytorch")
kept = empty(64 * MiB)
told = " ".join(str(watch.summary()).split())
assert "Unset PYTORCH_NO_CUDA_MEMORY_CACHING" in told, told
assert "No pool has been used" not in told
