"""Tells whether C++ code has set a device's resource behind the back of RMM's Python side.

RMM has no call for that, so this reads the type's name from its C++ map of resources. An unknown
layout gives no name, and the resource is then taken to be the one that Python has.
"""

import ctypes
import re
import struct
import sys
from contextlib import suppress
from typing import Any

from memviz.libraries.process_memory import bytes_at, words_at

# Since 26.4 a map holds type-erased resources. Before, one held pointers to virtual classes.
_ERASED, _POINTERS = "11get_ref_mapEvE21device_id_to_resource", "7get_mapEvE21device_id_to_resource"
# How CCCL begins the table that describes an erased type: version, kind, count and a cookie.
_TYPE_TABLE = re.compile(rb".\x01..\xef\xbe\xad\xde", re.DOTALL)
_TABLE_BYTES = 1024
# The name of such a wrapper says nothing of what is in it.
_WRAPPER = re.compile("resource_ref|resource_view|basic_any")
_MISREAD = (OSError, ValueError, OverflowError, struct.error)


def is_set_by_cpp(device: int, pythons: Any) -> bool:
    """Whether the resource that C++ code gets is of another type than the one that Python has."""
    name, kinds = "", type(pythons).__mro__[:-1]
    extension = sys.modules[kinds[-1].__module__].__file__
    with suppress(*_MISREAD):
        name = _type_name(device, extension).replace("_", "")
    is_a_name = re.match(r"N?\d+[A-Za-z]", name) is not None
    return is_a_name and not any(kind.__name__.lower() in name for kind in kinds[:-1])


def _type_name(device: int, extension: str | None) -> str:
    def word(address: int) -> int:
        return words_at(address)[0]

    for symbol in (_ERASED, _POINTERS):
        if not (root := _address_of(symbol, extension)):
            continue
        node = word(root + 16)  # libstdc++'s tree: a node has its children at 16, and its key at 32
        for _ in range(64):
            if not node or (key := word(node + 32) & 0xFFFFFFFF) == device:
                break
            node = word(node + (16 if device < key else 24))
        if not node:
            return ""
        if symbol == _POINTERS:
            type_info = word(word(word(node + 40)) - 8)
        else:
            start = (word(node + 48) & ~7) - _TABLE_BYTES
            tables = list(_TYPE_TABLE.finditer(bytes_at(start, _TABLE_BYTES)))
            if not tables:
                return ""
            type_info = word(word(start + tables[-1].start() + 24) + 8)
        name = bytes_at(word(type_info + 8), 96).partition(b"\0")[0].decode("ascii")
        if not _WRAPPER.search(name):
            return name
    return ""


def _address_of(symbol: str, extension: str | None) -> int:
    year, month = re.findall(r"\d+", sys.modules["rmm"].__version__)[:2]
    library = ctypes.CDLL(extension)
    for inner in (f"_RMM_{year}_{int(month)}", ""):
        with suppress(ValueError):
            name = f"_ZZN3rmm{len(inner) or ''}{inner}2mr6detail{symbol}"
            return ctypes.addressof(ctypes.c_char.in_dll(library, name))
    return 0
