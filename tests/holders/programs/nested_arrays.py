"""Arrays inside other things, which following the advice frees."""

import memviz
from tests.support.live import MiB, pool_of

import dataclasses
import functools
import numpy as np

watch = memviz.watch("numpy")


def array(mebibytes):
    return np.empty(mebibytes * MiB, "uint8")


@dataclasses.dataclass(frozen=True)
class Frozen:
    table: object


@functools.lru_cache
def load(size):
    return array(size)


def scaled(*, by=array(15)):  # noqa: B008
    pass


load(20)
objects, masked = np.empty(2, object), np.ma.array(np.empty(0))
objects[1], masked.extra = array(19), array(18)
parts, pair, frozen = np.split(array(17), 16), (0, array(16)), Frozen(array(14))
head, long = np.frombuffer(array(13).data, "uint8", 10), {"k" * 50: array(12)}
records = [[n] for n in range(300_000)]
holders = watch.holders(9)
assert [holder.size_bytes // MiB for holder in holders] == [*range(20, 11, -1)], holders
for holder in holders:
    exec("head = head.copy()" if holder.is_view else holder.fix)
assert pool_of(watch, "numpy", "host").in_use_bytes < MiB, holders
