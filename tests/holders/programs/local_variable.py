"""A local variable is not kept alive by having been looked at."""

import memviz
from tests.support.live import MiB

import gc
import numpy as np
import sys
import weakref


def main():
    local = np.empty(MiB)
    alive = weakref.ref(local)
    assert memviz.watch("numpy").holders()[0].name == "main(): local"
    del local
    assert alive() is None


def returning_after_a_search():
    local = np.empty(MiB)
    memviz.watch("numpy").holders()
    return weakref.ref(local)


def with_closure_and_copy():
    shared, dropped = np.empty(3 * MiB), np.empty(2 * MiB)

    def inner():
        return shared is not None and [each.name for each in memviz.watch("numpy").holders()]

    locals()
    del dropped
    copied = ["with_closure_and_copy(): locals()['dropped']"] * (sys.version_info < (3, 13))
    assert inner() == ["inner(): shared", *copied]
    if copied:
        assert memviz.watch("numpy").holders()[1].fix == "locals().clear()"
        locals().clear()
        assert inner() == ["inner(): shared"]


def in_a_generator_and_a_cleared_frame():
    def produce():
        batch = np.empty(MiB)
        yield sys._getframe()
        yield batch

    frame = next(batches := produce())
    assert "its variable batch" in str(memviz.watch("numpy").holders())
    list(batches)
    assert "its variable batch" in str(memviz.watch("numpy").holders())
    frame.clear()
    assert not memviz.watch("numpy").holders()


gc.disable()
main()
assert returning_after_a_search()() is None
with_closure_and_copy()
in_a_generator_and_a_cleared_frame()
