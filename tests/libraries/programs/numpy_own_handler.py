"""Stopping gives NumPy its own handler back."""

import ctypes
import memviz
import numpy as np

api = ctypes.pythonapi
api.PyCapsule_GetPointer.restype = ctypes.c_void_p
api.PyCapsule_GetPointer.argtypes = [ctypes.py_object, ctypes.c_char_p]
core = np.core if np.__version__.startswith("1.") else np._core
table = api.PyCapsule_GetPointer(core.multiarray._ARRAY_API, None)
capsule = ctypes.cast(table, ctypes.POINTER(ctypes.POINTER(ctypes.py_object)))[306][0]


def handler():
    return api.PyCapsule_GetPointer(capsule, b"mem_handler")


original = handler()
with memviz.watch("numpy"), memviz.BucketPool(memviz.HostDevice()).install():
    assert handler() != original
assert handler() == original
with memviz.watch("numpy"):
    array = np.ones(10)
del array
assert handler() == original
