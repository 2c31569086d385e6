"""A process that has not used the GPU is not on it after a scrape."""

import memviz
from tests.support.live import nvml_says, scrape

import ctypes
import cupy  # noqa: F401
import rmm  # noqa: F401
import torch
import numba.cuda  # noqa: F401

watch = memviz.watch(detail="full")
scrape(watch.serve_metrics(port=0))
watch.summary()
assert nvml_says() is None and not torch.cuda.is_initialized()
assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3
torch.cuda.init()
watch.summary()
assert nvml_says() is None
