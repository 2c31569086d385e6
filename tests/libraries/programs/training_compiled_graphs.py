"""Compiled graphs that restore their pool still agree."""

import memviz
from tests.support.live import agree

watch = memviz.watch()
import torch  # noqa: F401
from tests.support.torch_job import graphs

kept = graphs()
pool = agree(watch)
assert (pool.unattributed_bytes, pool.gaps) == (0, 0) and pool.private_bytes
