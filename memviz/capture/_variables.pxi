"""Reads a frame's variables, and changes nothing in the frame.

Before Python 3.13, `frame.f_locals` copies them into the dict that `locals()` gives. That changes a
dict which the job may hold, and keeps each value alive after its variable is deleted.
"""

from cpython.object cimport PyObject
from types import FrameType


cdef extern from "frames.h":
    PyObject* memviz_slot_names(object frame)
    PyObject* memviz_slot_value(object frame, int index)
    PyObject* memviz_locals_dict(object frame)


def frame_variables(frame):
    """Gives (name, value) pairs, with what only the frame's `locals()` dict still holds."""
    if type(frame) is not FrameType:
        raise TypeError(f"Expected a frame, not {type(frame).__name__}.")
    cdef PyObject* value = memviz_slot_names(frame)
    if value == NULL:
        return list(frame.f_locals.items())
    cdef tuple names = <tuple>value
    cdef dict variables = {}
    for index, name in enumerate(names):
        value = memviz_slot_value(frame, index)
        if value != NULL:
            variables[name] = <object>value
    value = memviz_locals_dict(frame)
    copies = list((<dict>value).items()) if value != NULL else []
    return list(variables.items()) + [
        (f"locals()[{name!r}]", copy)
        for name, copy in copies
        if type(name) is str and variables.get(name) is not copy
    ]
