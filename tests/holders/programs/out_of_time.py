"""The search stops when its time is up, and says so."""

import time

import memviz
from tests.support.live import MiB

import itertools
import numpy as np

near, far = np.empty(MiB), [[[np.empty(2 * MiB)]]]
ticks = itertools.count()
watch, time.monotonic = memviz.watch("numpy"), lambda: next(ticks)
holders = watch.holders(seconds=2)
assert [h.name for h in holders] == ["near"] and "time ran out" in repr(holders)
