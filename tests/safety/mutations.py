"""Files that are wrong on the inside: their checksums and their syntax mostly hold."""

import copy
import functools
import gzip
import io
import pickle
import struct

from memviz.formats.recording import chunks
from memviz.formats.recording.migration import OLD_RECORD_BYTES
from memviz.ledger import _native
from memviz.model.events import RECORD
from tests.support.runs import DATA, snapshot

EDGES = [0, 1, -1, 2, 7, 255, 256, 511, 512, 2**20, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**40]
EDGES += [2**50, 2**53, 2**62, 2**63 - 1, -(2**63), 2**63, 2**64 - 1, 2**64, 10**30]
ODD = [None, True, "", "x", "\ud800", "a\n<b>" * 50, 0.5, float("nan"), float("inf"), [], {}, [[]]]
CELLS = ["", " ", '"', "-1", "0", "0x0", "(nil)", "1e400", "9" * 5000, "0x" + "f" * 16, "\0", "٣"]
CELLS += ["free", "allocate", "allocate failure", "99:99:99.9", "00:00:00.000000", "nan", "1,5"]
SNAPSHOTS = ["oomfrag", "oomfrag_expandable", "graphs", "streams", "short_nohistory"]
SNAPSHOTS += ["compiled_expandable", "churn_capped_expandable", "churn_maxsplit", "oomfull"]


def other_number(chance, number):
    near = [number + 1, number - 1, number + 512, number * 2, number // 2, -number]
    return chance.choice([*EDGES, *near * 3, number ^ 1 << chance.randrange(64)])


def other_bytes(chance, data):
    data, at = bytearray(data), chance.randrange(len(data) + 1)
    way = chance.randrange(6)
    if way < 3 and len(data) >= 8:  # tables are of whole words
        at = chance.randrange(len(data) // 8) * 8
        (word,) = struct.unpack_from("<q", data, at)
        struct.pack_into("<Q", data, at, other_number(chance, word) % 2**64)
    elif way < 5:
        data[at : at + 1] = bytes([chance.choice([0, 1, 2, 3, 4, 255, chance.randrange(256)])])
    else:
        start, length = chance.randrange(len(data) + 1), chance.choice([0, 1, 8, 48, 56, 64])
        data[at : at + chance.choice([0, length, len(data)])] = data[start : start + length]
    return bytes(data)


def other_value(chance, value):
    """Changes one thing somewhere inside it."""
    if isinstance(value, tuple):
        changed = other_value(chance, list(value))
        return tuple(changed) if isinstance(changed, list) else changed
    if isinstance(value, dict | list) and value and chance.random() < 0.98:
        value = copy.copy(value)
        keys = list(value) if isinstance(value, dict) else range(len(value))
        weights = [6 if isinstance(value[k], dict | list | bytes) and value[k] else 1 for k in keys]
        (key,), way = chance.choices(keys, weights), chance.random()
        if way < 0.04:
            del value[key]
        elif way < 0.1:
            value[key] = value[chance.choice(keys)]
        else:
            value[key] = other_value(chance, value[key])
        return value
    if chance.random() < 0.8 and isinstance(value, int | bytes):
        return (other_bytes if isinstance(value, bytes) else other_number)(chance, value)
    return chance.choice(ODD + EDGES[:3])


def other_events(chance, packed, version):
    count = len(packed) // (RECORD.size if version > 3 else OLD_RECORD_BYTES)
    records = _native.unpack(packed.ljust(count * RECORD.size, b"\0"))
    events = [list(event) for event in RECORD.iter_unpack(records)]
    for _ in range(chance.choice([1, 1, 3, 20])):
        event, field = chance.choice(events), chance.randrange(len(events[0]))
        before = event[field]
        choices = [chance.choice(events)[field], other_number(chance, before), chance.randrange(20)]
        event[field] = chance.choice(choices)
        try:
            RECORD.pack(*event)
        except struct.error:
            event[field] = before
    return _native.pack([lambda: b"".join(RECORD.pack(*event) for event in events)])[0][
        : len(packed)
    ]


@functools.cache
def recordings():
    found = []
    for path in sorted(p for p in DATA.glob("*/*.memviz") if p.stat().st_size < 110_000):
        file, parts = io.BytesIO(path.read_bytes()), []
        version = chunks.read_header(file)
        try:
            while True:
                chunk = chunks.read_chunk(file, 2**30)
                parts.append([*chunk[:3], chunk.unpack() if chunk.packed else b""])
        except chunks.Cut:
            found.append((version, parts))
    return found


def recording(chance):
    version, parts = chance.choice(recordings())
    parts = list(map(list, parts))
    last_checkpoint = [part for part in parts if part[0] == chunks.CHECKPOINT][-1]
    for _ in range(chance.choice([1, 1, 2, 4])):
        part, way = chance.choice([chance.choice(parts), last_checkpoint]), chance.random()
        if way < 0.04:
            parts.insert(chance.randrange(len(parts)), parts.pop(chance.randrange(len(parts))))
        elif way < 0.08:
            field = chance.choice([1, 2])
            part[field] = other_number(chance, part[field]) % 2**63
        elif part[0] == chunks.EVENTS:
            part[3] = other_events(chance, part[3], version)
        elif part[3]:
            part[3] = b"".join(chunks.encode(other_value(chance, chunks.decode(part[3]))))
    return chunks.header(version) + b"".join(chunks.chunk(*part) for part in parts)


@functools.cache
def _snapshots():
    return [snapshot(name) for name in SNAPSHOTS]


def pytorch(chance):
    value = chance.choice(_snapshots())
    if chance.random() < 0.25:
        return other_bytes(chance, pickle.dumps(value, chance.randrange(6)))
    for _ in range(chance.choice([1, 1, 3, 10])):
        value = other_value(chance, value)
    return pickle.dumps(value)


def rmm(chance):
    lines = (DATA / "rmm" / "sort.dev0.csv").read_text().splitlines()
    rows = [line.split(",") for line in lines[: chance.choice([4, 40, 400])]]
    for _ in range(chance.choice([1, 1, 3, 10])):
        row, other = chance.choice(rows), chance.choice(rows)
        cell = chance.randrange(len(row))
        numbers = [str(chance.choice(EDGES)), hex(chance.choice(EDGES))]
        row[cell] = chance.choice([chance.choice(CELLS), other[cell], *numbers])
    separator = chance.choice(",,,;\t")
    text = "".join(f"{separator.join(row)}\n" for row in rows)
    data = text.encode(chance.choice(["utf-8"] * 5 + ["utf-16"]))
    if chance.random() < 0.1:
        data = gzip.compress(data, mtime=0)
    return other_bytes(chance, data) if chance.random() < 0.3 else data


MAKERS = {"recording": recording, "pytorch": pytorch, "rmm": rmm}
