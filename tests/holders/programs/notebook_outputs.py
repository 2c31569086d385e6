"""Arrays held by a cell's output and by the last traceback."""

import memviz  # noqa: F401
from tests.support.live import MiB, pool_of
from tests.holders.programs.notebook import run, shell

run("import gc, memviz, numpy as np; watch = memviz.watch('numpy')")
run("np.zeros(2**21)")
run("def step():\n    batch = np.zeros(2**20)\n    raise ValueError\nstep()")
watch = shell.user_ns["watch"]
output, trace = watch.holders(2)
assert {output.name, *output.also} >= {"Out[2]"} and output.kind == "output", output
assert (trace.name, trace.kind) == ("the last traceback, step(): batch", "traceback")
assert output.fix == "%xdel _2" and "1/0" in trace.fix
for cell in (output.fix, "1/0", "gc.collect();"):
    run(cell)
assert pool_of(watch, "numpy", "host").in_use_bytes < MiB, watch.holders()
