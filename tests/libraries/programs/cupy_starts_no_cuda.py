"""Watching and scraping CuPy do not start CUDA."""

import ctypes
import urllib.request
import cupy  # noqa: F401
import memviz

watch = memviz.watch()
watch.summary()
urllib.request.urlopen(watch.serve_metrics(port=0).url).read()
not_initialised = 3
count = ctypes.c_int()
assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count)) == not_initialised
