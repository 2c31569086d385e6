"""Reads this process's memory through /proc, where a wrong address is an OSError and no crash."""

import os
import struct
from typing import BinaryIO


def open_memory() -> BinaryIO:
    return open("/proc/self/mem", "rb", buffering=0)


def bytes_at(address: int, count: int) -> bytes:
    with open_memory() as memory:
        return os.pread(memory.fileno(), count, address)


def words_at(address: int, count: int = 1) -> tuple[int, ...]:
    return struct.unpack(f"{count}Q", bytes_at(address, 8 * count))
