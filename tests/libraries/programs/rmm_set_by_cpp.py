"""C++ code sets RMM's resource before the watch or during it, and still has it afterwards."""

import ctypes
import sys

import memviz

import rmm

cpp = ctypes.CDLL(sys.argv[1])
rmm.mr.set_per_device_resource(0, rmm.mr.CallbackMemoryResource(lambda *_: 2**30, lambda *_: None))
assert not cpp.is_managed()
if sys.argv[2] == "before":
    cpp.set_managed()
with memviz.watch("rmm") as watch:
    if sys.argv[2] == "during":
        cpp.set_managed()
    notes = watch.summary().notes
    assert cpp.is_managed()
assert cpp.is_managed()
assert any("C++ code has set RMM's resource for cuda:0" in note for note in notes), notes
