"""A GPU job of which only NumPy is watched."""

import memviz
from tests.support.live import MiB

watch = memviz.watch("torch")
from tests.findings.programs.mlp import batch, build

model, optimizer = build()

import numpy
from memviz.analysis.gates import has_seen_work

watch = memviz.watch("numpy")
labels, inputs = numpy.arange(3), batch()
assert not has_seen_work(watch.summary())
images = numpy.ones(MiB)
assert has_seen_work(watch.summary())
