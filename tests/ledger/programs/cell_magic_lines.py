"""The lines of timed and captured cells. Takes IPython's folder."""

import sys
import memviz  # noqa: F401
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance(ipython_dir=sys.argv[1])
for cell in [
    "import memviz, numpy as np; watch = memviz.watch('numpy')",
    "%%time\n\nu = np.ones(1000)\nv = np.ones(2000)",
    "%%capture\nx = np.ones(3000)\n%env A=1\ndef later(): return np.ones(4000)",
    "z = np.ones(5000)\nw = later()",
]:
    shell.run_cell(cell, store_history=True)
watch = shell.user_ns["watch"]
assert [(s.site, s.code, s.in_use_bytes // 8) for s in watch.summary().sites] == [
    ("Cell [4], line 1", "z = np.ones(5000)", 5000),
    ("Cell [3], line 4", "def later(): return np.ones(4000)", 4000),
    ("Cell [3], line 2", "x = np.ones(3000)", 3000),
    ("Cell [2], line 4", "v = np.ones(2000)", 2000),
    ("Cell [2], line 3", "u = np.ones(1000)", 1000),
], watch.summary()
assert [cell.number for cell in watch.data.cells()] == [1, 2, 3, 4]
