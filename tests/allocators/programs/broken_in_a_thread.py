"""A policy that raises off the main thread, while NumPy goes on."""

import concurrent.futures
import memviz
import numpy as np


class Broken(memviz.Allocator):
    def take(self, *request):
        raise KeyError("oops")


with Broken(memviz.HostDevice()).install(), concurrent.futures.ThreadPoolExecutor() as pool:
    assert pool.submit(lambda: np.ones(100).sum() + np.zeros(100).sum()).result() == 100
