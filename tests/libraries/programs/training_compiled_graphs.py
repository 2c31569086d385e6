"""Compiled graphs that restore their pool still agree."""

import memviz
from tests.support.live import agree

watch = memviz.watch()
import torch  # noqa: F401
from tests.support.torch_job import graphs

kept = graphs()
assert agree(watch).unattributed_bytes == 0
