"""Arrays held by variables, items, attributes, views, a closure and a cycle."""

import memviz
from tests.support.live import MiB, pool_of

import collections
import gc
import numpy as np

gc.disable()


class Model:
    @property
    def trap(self):
        raise SystemExit("a property was run")

    __getattr__ = __repr__ = __iter__ = trap.fget


class Slots:
    __slots__ = ("table", "unset")


def array(mebibytes):
    return np.empty((mebibytes, MiB // 4), "float32")


def closure(captured):
    return lambda: captured


watch = memviz.watch("numpy")
results, model, slots = [0, 1, 2, array(20)], Model(), Slots()
model.cache, slots.table, alias = {"key": array(19)}, array(18), results[3]
row, queue, callback = array(17)[0], collections.deque([array(16)]), closure(array(15))
lost = Model()
lost.me, lost.data = lost, array(14)
del lost
holders = watch.holders(7)
assert [(h.name, h.size_bytes // MiB) for h in holders] == [
    ("alias", 20),
    ("model.cache['key']", 19),
    ("slots.table", 18),
    ("row", 17),
    ("queue[0]", 16),
    ("callback (which captured captured)", 15),
    ("an uncollected cycle, <Model>.data", 14),
], holders
assert (holders[0].also, holders[0].fix) == (("results[3]",), "del alias; del results[3]")
assert (holders[1].shape, holders[1].dtype) == ((19, MiB // 4), "float32")
assert [h.is_view for h in holders] == [n == 3 for n in range(7)]
assert ".copy()" in holders[3].fix and holders[6].fix == "gc.collect()"
assert not gc.isenabled() and not gc.garbage
del results, model, slots, alias, row, queue, callback
gc.collect()
assert pool_of(watch, "numpy", "host").in_use_bytes < MiB
