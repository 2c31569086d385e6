"""A call tree starts at the line of the cell that ran. Takes IPython's folder."""

import sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance(ipython_dir=sys.argv[1])
for cell in [
    "%load_ext memviz\nimport memviz, numpy as np; watch = memviz.watch('numpy')",
    "%%memviz\n\na = np.zeros(4000)",
    "%%capture\nb = np.zeros(3000)",
    "%time c = np.zeros(2000)",  # as many lines as the captured body, but another cell
    "%%capture\nif b:\n        pass\n    pass",  # it does not parse
    "def make(): return np.zeros(1000)\nd = make()",
]:
    shell.run_cell(cell, store_history=True)
tree = shell.user_ns["watch"].breakdown().tree
assert [(call.name, call.bytes // 8) for call in tree[:4]] == [
    ("Cell [2], line 3", 4000),
    ("Cell [3], line 2", 3000),
    ("Cell [4], line 1", 2000),
    ("Cell [6], line 2", 1000),
], [(call.name, call.bytes) for call in tree]
assert tree[0].calls == tree[1].calls == ()
