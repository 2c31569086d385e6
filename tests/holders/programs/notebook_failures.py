"""Cells that fail, of which two run out of memory under a watch."""

import memviz  # noqa: F401
from tests.holders.programs.notebook import run, shell

run("import memviz; watch = memviz.watch('numpy'); watch = memviz.watch('numpy')")
run("pool = memviz.BucketPool(memviz.HostDevice(2**24)); kept = pool.allocate(10**7)")
run("1/0")
run("pool.allocate(10**7)")
run("for _ in range(200): pool.free(pool.allocate(10))")
assert shell.user_ns["watch"].summary().findings[0].kind == "out_of_memory"
run("watch.stop()")
run("pool.allocate(10**7)")
run("with memviz.watch('numpy'): __import__('numpy').zeros(2**55)")
