"""Live bytes equal tracemalloc's after each step of a SciPy workload."""

import tracemalloc
import memviz
import numpy as np
from scipy import fft, linalg, ndimage, optimize, signal, sparse, spatial
from scipy.sparse.linalg import cg

tracemalloc.start()
watch = memviz.watch("numpy")


def check():
    only = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    traces = tracemalloc.take_snapshot().filter_traces(only).traces
    (seen,) = watch.summary().pools
    assert seen.in_use_bytes == sum(trace.size for trace in traces) > 0
    assert seen.allocations - seen.frees == len(traces)


image = np.random.default_rng(0).normal(size=(200, 200))
kept = []
for step in [
    lambda: ndimage.gaussian_filter(image, 2),
    lambda: fft.fft2(image)[:10],
    lambda: linalg.svd(image),
    lambda: signal.fftconvolve(image, image[:9, :9]),
    lambda: cg(sparse.diags([1.0, 4.0, 1.0], [-1, 0, 1], (200, 200)).tocsr(), image[0]),
    lambda: optimize.minimize(optimize.rosen, np.zeros(5)),
    lambda: spatial.KDTree(image[:, :3]).query(image[:50, 3:6]),
    lambda: np.fromiter(iter(range(9999)), int),
    lambda: np.fromstring("1 " * 9999, sep=" "),
    lambda: np.empty((0, 3)),
    lambda: kept.clear(),
]:
    kept.append(step())
    check()
