"""Calls to and from PyTorch that must not be Python code."""

import sys
from types import MethodType

from memviz.core._deferred cimport raise_later


cdef class Uncompiled:
    """A function that torch.compile leaves alone, with all that it calls, also when that is from
    the middle of compiled code. With `defers`, it is for a destructor, which can't raise."""

    cdef object function
    cdef bint defers

    def __init__(self, function, bint defers=False):
        self.function, self.defers = function, defers

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args, **kwargs):
        switch = getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", None)
        before = switch(None) if switch is not None else None
        try:
            return self.function(*args, **kwargs)
        except BaseException as error:
            if not (self.defers and raise_later(error)):
                raise
        finally:
            if before is not None:
                switch(before)


def snapshot_between(read_stats, int devices, take_snapshot, clear):
    """Gives the counters before, the snapshot, the counters after, and whether it was cleared.

    The history is cleared only if nothing has happened since it was copied. No bytecode runs in
    here, so no other thread gets the GIL and allocates in between.
    """
    before = [read_stats(index) for index in range(devices)]
    snapshot = take_snapshot()
    after = [read_stats(index) for index in range(devices)]
    cdef bint clears = clear is not None and before == after
    if clears:
        clear()
    return before, snapshot, after, clears
