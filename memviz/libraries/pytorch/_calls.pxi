"""Calls to and from PyTorch that must not be Python code."""

import os
import sys
from types import MethodType

from cpython.pythread cimport PyThread_get_thread_ident

from memviz.ledger._native cimport raise_later
from memviz.ledger.interpreter cimport PyGC_Disable, PyGC_Enable

cdef bint collections_held = False


cdef class Uncompiled:
    """A function that torch.compile leaves alone, with all that it calls, also when that is from
    the middle of compiled code. With `defers`, it is for a destructor, which can't raise."""

    cdef object function
    cdef bint defers

    def __init__(self, function, bint defers=False):
        self.function, self.defers = function, defers

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name):
        return getattr(self.function, name)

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


cdef class WithoutInductor:
    """Stands in for `torch.__getattr__`."""

    cdef object original
    cdef long thread

    def __init__(self, original):
        self.original, self.thread = original, PyThread_get_thread_ident()

    def __call__(self, name):
        if name == "_inductor" and PyThread_get_thread_ident() == self.thread:
            raise AttributeError(name)
        return self.original(name)


def take_quietly(take_snapshot):
    """A snapshot looks up `torch._inductor`, which would import it: seconds of work, and from
    our thread a race with the user's own imports. And its many dicts, none of them garbage,
    would set off full collections."""
    global collections_held
    names = vars(sys.modules["torch"])
    original = names.get("__getattr__")
    if original is not None:
        names["__getattr__"] = WithoutInductor(original)
    collections_held |= PyGC_Disable()
    try:
        return take_snapshot()
    finally:
        if original is not None:
            names["__getattr__"] = original
        _collect_again()


def _collect_again():
    global collections_held
    if collections_held:
        collections_held = False
        PyGC_Enable()


os.register_at_fork(after_in_child=_collect_again)
