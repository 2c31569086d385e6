"""Writes the few packets of Perfetto's protobuf format that the export needs.

Perfetto's own builder would bring in protobuf, whose version many GPU stacks pin. The numbers
here are those of the fields in its perfetto_trace.proto.
"""

from collections.abc import Hashable
from typing import BinaryIO

BEGIN, END, INSTANT, _COUNTER = 1, 2, 3, 4
_BYTES = 3


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


_SEQUENCE = _field(10, 1)


class Trace:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tracks: dict[Hashable, int] = {}

    def track(self, key: Hashable, name: str, parent: int = 0, *, of_bytes: bool = False) -> int:
        """The track for a key, which is described at its first use."""
        if key not in self._tracks:
            self._tracks[key] = len(self._tracks) + 1
            fields = _field(1, self._tracks[key]) + _field(2, name)
            if parent:
                fields += _field(5, parent)
            if of_bytes:  # a parent's counters share one scale
                fields += _field(8, _field(3, _BYTES) + _field(7, "bytes"))
            self._file.write(_field(1, _SEQUENCE + _field(60, fields)))
        return self._tracks[key]

    def count(self, time_ns: int, track: int, value: int) -> None:
        self._event(time_ns, track, _COUNTER, _field(30, value))

    def slice(
        self, time_ns: int, track: int, edge: int, name: str = "", **facts: int | str
    ) -> None:
        fields = _field(23, name) if name else b""
        for key, value in facts.items():
            fields += _field(4, _field(10, key) + _field(4 if isinstance(value, int) else 6, value))
        self._event(time_ns, track, edge, fields)

    def _event(self, time_ns: int, track: int, kind: int, fields: bytes) -> None:
        event = _field(11, _field(9, kind) + _field(11, track) + fields)
        self._file.write(_field(1, _field(8, time_ns) + _SEQUENCE + event))
