"""Importing and watching start no thread and load no framework."""

import os
import sys
import memviz

assert len(os.listdir("/proc/self/task")) == 1  # `threading` does not know memviz's
with memviz.watch() as watch:
    watch.summary()
    assert len(os.listdir("/proc/self/task")) == 1
heavy = {"cupy", "torch", "IPython", "anywidget", "prometheus_client"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
assert not any("memviz" in type(finder).__module__ for finder in sys.meta_path)
