"""Eager and compiled optimiser steps. Given `first`, the watch precedes compiling."""

import sys
import warnings

import memviz

import torch
from torch._dynamo.utils import counters

torch._dynamo.config.error_on_recompile = True
warnings.simplefilter("error")
warnings.filterwarnings("ignore", category=DeprecationWarning)
warnings.filterwarnings("ignore", category=FutureWarning)


class Plain(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weights in self.param_groups[0]["params"]:
            weights.sub_(weights.grad)


def steps(watch):
    return sum(mark.name == "optimizer step" for mark in watch.data.read().marks)


def train(count):
    for _ in range(count):
        model(torch.ones(2, 4)).sum().backward()
        for step in (eager.step, with_breaks, whole):
            step()


watch = memviz.watch() if sys.argv[1] == "first" else None
model = torch.nn.Linear(4, 4)
eager, adam = torch.optim.SGD(model.parameters()), torch.optim.Adam(model.parameters())
plain = Plain(model.parameters(), {})
with_breaks = torch.compile(adam.step, backend="eager")
whole = torch.compile(lambda: plain.step(), backend="eager", fullgraph=True)
train(2)
graphs, breaks = counters["stats"]["unique_graphs"], dict(counters["graph_break"])
assert watch is None or steps(watch) == 6
for _ in range(2):
    watch = memviz.watch()
    train(3)
    assert steps(watch) == (9 if sys.argv[1] == "first" else 3), steps(watch)
    watch.stop()
    train(1)
assert (counters["stats"]["unique_graphs"], dict(counters["graph_break"])) == (graphs, breaks)
