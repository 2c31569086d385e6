"""Children forked while threads allocate go on counting."""

import threading
import warnings

import memviz
from tests.support.live import pool_of, scrape

import faulthandler
import os
import numpy as np

watch = memviz.watch("numpy")
server, device = watch.serve_metrics(port=0), memviz.HostDevice()
pools = [memviz.BucketPool(device, name="a"), memviz.ArenaPool(device, name="b")]
made, done = [0, 0], threading.Event()


def allocate(index):
    while not done.is_set():
        np.zeros(5000) + 1
        pools[index].free(pools[index].allocate(1 + made[index] % 5000))
        made[index] += 1
        if made[index] % 50 == 0:
            pools[index].release_cached()


def read():
    while not done.is_set():
        watch.summary(), scrape(server)


def be_a_child():
    before = [pool_of(watch, name, "host") for name in ("a", "b", "numpy")]
    kept = [pool.allocate(1024) for pool in pools], np.empty(1024, "uint8")  # noqa: F841
    for old in before:
        new = pool_of(watch, old.name, "host")
        assert new.requested_bytes - old.requested_bytes == 1024
    watch.stop()
    os._exit(42)


warnings.simplefilter("ignore", DeprecationWarning)
threads = [threading.Thread(target=allocate, args=(n,), daemon=True) for n in (0, 1)]
threads.append(threading.Thread(target=read, daemon=True))
for thread in threads:
    thread.start()
for _ in range(30):
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(15, exit=True)
        be_a_child()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42
done.set()
for thread in threads:
    thread.join()
for name, count in zip("ab", made, strict=True):
    pool = pool_of(watch, name, "host")
    assert (pool.allocations, pool.in_use_bytes) == (count, 0) and count
assert scrape(server, pool="a")["allocations"] == made[0]
