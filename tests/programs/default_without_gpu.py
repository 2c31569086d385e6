"""With no GPU, NumPy is watched."""

import memviz

assert [p.name for p in memviz.watch().summary().pools] == ["numpy"]
