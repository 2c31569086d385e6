"""The call tree is of cells, live and once saved. Takes the file to save to."""

import sys

import memviz
from tests.holders.programs.notebook import run, shell

run("import memviz, numpy as np; watch = memviz.watch('numpy')")
run("def load():\n    return np.zeros(2**21)")
run("kept = load()")
watch = shell.user_ns["watch"]
watch.save(sys.argv[1])
for source in (watch, memviz.open(sys.argv[1])):
    (cell,) = source.breakdown().tree
    assert (cell.name, cell.calls[0].name) == ("Cell [3], line 1", "Cell [2], line 2 in load")
