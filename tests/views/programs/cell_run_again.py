"""A cell that runs again goes by its new number. Takes IPython's folder."""

import sys
from IPython.core.interactiveshell import InteractiveShell
from ipykernel.compiler import XCachingCompiler
import memviz
from memviz.views.state.dashboard import DashboardState

shell = InteractiveShell.instance(compiler_class=XCachingCompiler, ipython_dir=sys.argv[1])
dashboard = DashboardState(memviz.watch("numpy").data)
for cell in ["import numpy as np", "x = np.zeros(2**22)", "pass", "x = np.zeros(2**22)"]:
    shell.run_cell(cell, store_history=True)
    dashboard.update(thoroughly=True)
for sites in (dashboard.parts["now_0"]["sites"], dashboard.parts["pool_0"]["sites"]):
    assert [site["key"] for site in sites if site] == ["Cell [4], line 1"], sites
