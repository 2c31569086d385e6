"""Watching starts no CUDA, so a forked child can."""

import os

import memviz
from tests.support.live import FAKED, agree, empty, nvml_says, scrape

import ctypes
import torch

watch = memviz.watch(detail="full")
scrape(watch.serve_metrics(port=0))
assert not [device for device in watch.summary().devices if device.device != "host"]
assert not torch.cuda.is_initialized()
assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3
assert FAKED or nvml_says() is None


def in_a_child(check):
    if not (child := os.fork()):
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


in_a_child(lambda: empty(100) is not None and agree(watch).allocations == 1)
kept = empty(100)
in_a_child(lambda: watch.summary() and not watch.stop())
assert agree(watch).allocations == 1
