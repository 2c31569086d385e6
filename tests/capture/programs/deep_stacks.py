"""Stacks that differ only past the frames that are kept are one stack, which is read once.

Reading a frame's code is an audit event, so the events show whether a stack was taken for new.
"""

import sys

import memviz
from memviz.capture._native import current_stack


def at_depth(depth):
    return at_depth(depth - 1) if depth else current_stack()


sys.setrecursionlimit(20_000)
watch, audited = memviz.watch("numpy"), []
sys.addaudithook(lambda name, args: audited.append(args[1:] == ("f_code",)))
first, reads = at_depth(200), sum(audited)
assert reads >= 128
assert at_depth(9000) == first
assert sum(audited) == reads
