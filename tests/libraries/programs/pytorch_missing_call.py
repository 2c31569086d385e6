"""A PyTorch that lacks a private call. Takes the call's name."""

import sys
import warnings

import memviz
from tests.support.live import empty, fails, frame_of, pool_of

name = sys.argv[1]
import torch

delattr(torch._C, name)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        watch = memviz.watch()
        kept = empty(1000)
        assert fails(torch.cuda.OutOfMemoryError, empty, 2**40)
        frame_of(watch)
        assert (pool_of(watch).in_use_bytes, pool_of(watch).failures) == (1024, 1)
told = [str(w.message) for w in caught if "memviz" in str(w.message)]
(told,) = [text for text in told if "host_memory_stats" not in text]
assert name in told and told[8:] in watch.summary().notes
