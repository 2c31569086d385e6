"""Finds a loaded library's functions and variables by name, also those that it does not export."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_ALL_SYMBOLS, _EXPORTED_SYMBOLS = 2, 11


class Symbol(NamedTuple):
    address: int
    size: int


class Library:
    """Each method raises LookupError with the reason."""

    def __init__(self, path: str, image: mmap.mmap) -> None:
        self._name, self._image = os.path.basename(path), image
        self._loaded = ctypes.CDLL(path, os.RTLD_NOLOAD)
        if image[:6] != _ELF_64_LITTLE_ENDIAN:
            raise LookupError(f"{self._name} is not a 64-bit ELF file")
        start, _, _, _, _, size, count = struct.unpack_from("<QIHHHHH", image, 40)
        self._sections = [_SECTION.unpack_from(image, start + n * size) for n in range(count)]

    def exported(self, name: str) -> int:
        try:
            return ctypes.cast(self._loaded[name], ctypes.c_void_p).value or 0
        except AttributeError:
            raise LookupError(f"{self._name} does not export {name}") from None

    def exported_like(self, prefix: str) -> list[Symbol]:
        found = self._search(_EXPORTED_SYMBOLS, prefix)
        return [Symbol(self.exported(name), symbol.size) for name, symbol in found]

    def hidden(self, prefix: str, beside: str) -> Symbol:
        """`beside` is an exported name, which tells where the library was loaded."""
        known = dict(self._search(_EXPORTED_SYMBOLS, beside + "\0"))
        found = next(self._search(_ALL_SYMBOLS, prefix), None)
        if found is None or beside not in known:
            raise LookupError(f"{self._name} has no symbol {prefix.rstrip(chr(0))}")
        shift = self.exported(beside) - known[beside].address
        if shift % mmap.PAGESIZE:
            raise LookupError(f"{self._name} has changed since it was loaded")
        return Symbol(found[1].address + shift, found[1].size)

    def _search(self, kind: int, prefix: str) -> Iterator[tuple[str, Symbol]]:
        """Goes by the text, since a large library has half a million symbols."""
        table = next((section for section in self._sections if section[1] == kind), None)
        if table is None:
            raise LookupError(f"{self._name} has been stripped of its symbols")
        image, (first, size), names = self._image, table[4:6], self._sections[table[6]]
        for at in _places_of(prefix.encode(), image, names[4], names[4] + names[5]):
            name = image[at : image.find(b"\0", at)].decode()
            for row in _places_of(struct.pack("<I", at - names[4]), image, first, first + size):
                if (row - first) % _SYMBOL.size == 0:
                    *_, section, address, length = _SYMBOL.unpack_from(image, row)
                    if section and "." not in name:  # as a compiler names a function's rare parts
                        yield name, Symbol(address, length)
                    break


def _places_of(text: bytes, image: mmap.mmap, start: int, end: int) -> Iterator[int]:
    while (start := image.find(text, start, end)) >= 0:
        yield start
        start += 1


@contextmanager
def loaded_library(path: str) -> Iterator[Library]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        yield Library(path, image)
