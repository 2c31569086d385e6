"""A recording's frame: a header, then chunks, each with its own checksums.

docs/format.md specifies it.
"""

import json
import struct
from typing import Any, BinaryIO, NamedTuple

from zlib_ng import zlib_ng as zlib

from memviz.model.errors import FormatError

MAGIC = b"\x89memviz\r\n\x1a\n\0"
VERSION = 4

ORIGIN, NAMES, CHECKPOINT, EVENTS, ALIVE, END = b"ORIG", b"NAME", b"CHCK", b"EVNT", b"LIVE", b"END."
POLLS = b"POLL"

_NUMBER = struct.Struct("<I")
_FIELDS = struct.Struct("<4sqqQQI")
HEADER_BYTES = len(MAGIC) + 2 * _NUMBER.size
CHUNK_HEADER_BYTES = _FIELDS.size + _NUMBER.size


class Cut(Exception):
    """The file ends in the middle of a chunk, or before its last."""


class Damage(Exception):
    """A checksum does not match."""


class Chunk(NamedTuple):
    kind: bytes
    time_ns: int
    cursor: int
    unpacked_bytes: int
    packed: bytes

    def unpack(self) -> bytes:
        try:
            data: bytes = zlib.decompressobj().decompress(self.packed, self.unpacked_bytes + 1)
        except zlib.error as error:
            raise ValueError(f"a chunk does not unpack ({error})") from None
        if len(data) != self.unpacked_bytes:
            raise ValueError("a chunk is not of the size that it gives")
        return data


def _sealed(data: bytes) -> bytes:
    return data + _NUMBER.pack(zlib.crc32(data))


def header(version: int = VERSION) -> bytes:
    return _sealed(MAGIC + _NUMBER.pack(version))


def chunk(kind: bytes, time_ns: int = 0, cursor: int = 0, data: bytes | list[bytes] = b"") -> bytes:
    """Data in parts is never joined, which saves a copy of a checkpoint."""
    parts = [data] if isinstance(data, bytes) else data
    size, packer = sum(map(len, parts)), zlib.compressobj(2)
    packed = b"".join([*map(packer.compress, parts), packer.flush()]) if size else b""
    fields = _FIELDS.pack(kind, time_ns, cursor, size, len(packed), zlib.crc32(packed))
    return _sealed(fields) + packed


def read_header(file: BinaryIO) -> int:
    """Gives the format's version."""
    found = file.read(HEADER_BYTES)
    if len(found) < HEADER_BYTES:
        raise FormatError("this recording is cut short within its header, and holds nothing")
    (version,) = _NUMBER.unpack_from(found, len(MAGIC))
    if found != header(version) or version == 0:
        raise FormatError("this recording's header is damaged")
    if version > VERSION:
        raise FormatError(
            f"this recording is from a newer memviz: its format is version {version}, and this "
            f"memviz reads up to version {VERSION}. Upgrade memviz to open it"
        )
    return int(version)


def read_chunk(file: BinaryIO, most_bytes: int) -> Chunk:
    """Reads no more than `most_bytes`, whatever size the chunk claims."""
    found = file.read(CHUNK_HEADER_BYTES)
    if len(found) < CHUNK_HEADER_BYTES:
        raise Cut
    if found != _sealed(found[: _FIELDS.size]):
        raise Damage
    kind, time_ns, cursor, unpacked_bytes, packed_bytes, checksum = _FIELDS.unpack_from(found)
    packed = file.read(min(packed_bytes, most_bytes))
    if len(packed) < packed_bytes:
        raise Cut
    if zlib.crc32(packed) != checksum:
        raise Damage
    return Chunk(kind, time_ns, cursor, unpacked_bytes, packed)


def encode(value: Any) -> list[bytes]:
    """A line of JSON, where `{"$bytes": n}` stands for the next n of the bytes that follow it."""
    tables: list[bytes] = []

    def set_aside(table: bytes) -> dict[str, int]:
        tables.append(table)
        return {"$bytes": len(table)}

    line = json.dumps(value, default=set_aside, separators=(",", ":"))
    return [f"{line}\n".encode(), *tables]


def decode(data: bytes) -> Any:
    position = line_end = data.index(b"\n") + 1

    def take_back(found: dict[str, Any]) -> Any:
        nonlocal position
        if "$bytes" not in found:
            return found
        start, position = position, position + found["$bytes"]
        if not start <= position <= len(data):
            raise ValueError("a table is out of range")
        return data[start:position]

    return json.loads(data[:line_end], object_hook=take_back)
