"""Reads a pickle of plain data: dicts, lists, tuples, strings, bytes, numbers, booleans and None.

Python's own unpickler can be told to refuse globals, but a wrong byte can still make it fill all
memory (a memo's index) or overflow the C stack (a key of nested tuples). This one has no way to
import or call anything, and builds no more than its input holds.
"""

import struct

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memchr

from memviz.model.errors import FormatError

cdef enum:
    PROGRESS_BYTES = 1 << 22
    MAX_INTEGER_BYTES = 64

DOUBLE = struct.Struct(">d")


cdef class Input:
    cdef const unsigned char* data
    cdef Py_ssize_t size, position

    cdef inline const unsigned char* take(self, uint64_t count) except NULL:
        if count > <uint64_t>(self.size - self.position):
            raise EOFError
        self.position += count
        return self.data + self.position - count

    cdef inline uint64_t number(self, int width) except? 0xFFFFFFFFFFFFFFFF:
        cdef const unsigned char* digits = self.take(width)
        cdef uint64_t value = 0
        cdef int index
        for index in range(width):
            value |= <uint64_t>digits[index] << 8 * index
        return value

    cdef bytes counted(self, int width):
        cdef uint64_t count = self.number(width)
        return self.take(count)[:count]

    cdef str string(self, int width):
        cdef uint64_t count = self.number(width)
        return PyUnicode_DecodeUTF8(<const char*>self.take(count), count, "surrogatepass")

    cdef object integer(self, int width):
        cdef uint64_t count = self.number(width)
        if 0 < count <= 8:
            return <int64_t>(self.number(count) << 64 - 8 * count) >> <int>(64 - 8 * count)
        if count > MAX_INTEGER_BYTES:
            raise ValueError
        return int.from_bytes(self.take(count)[:count], "little", signed=True)

    cdef bytes line(self):
        cdef const unsigned char* start = self.data + self.position
        cdef const void* end = memchr(start, ord("\n"), self.size - self.position)
        if end == NULL:
            raise EOFError
        cdef Py_ssize_t count = <const unsigned char*>end - start
        return self.take(count + 1)[:count]


def loads(bytes data not None, progress):
    cdef Input source = Input()
    source.data, source.size = data, len(data)
    try:
        return build(source, progress)
    except EOFError:
        raise FormatError("this pickle is truncated") from None
    except FormatError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise FormatError(f"this pickle is corrupt near byte {source.position:,}") from None


cdef object build(Input source, progress):
    cdef list stack = [], below = [], memo = [], items
    cdef Py_ssize_t next_report = PROGRESS_BYTES
    cdef unsigned char code
    while True:
        code = source.take(1)[0]
        if code == b"h":
            stack.append(memo[source.number(1)])
        elif code == b"j":
            stack.append(memo[source.number(4)])
        elif code == 0x94:
            memo.append(stack[-1])
        elif code in b"qrp":
            index = int(source.line()) if code == b"p" else source.number(1 if code == b"q" else 4)
            remember(memo, index, stack[-1])
        elif code == b"g":
            stack.append(memo[int(source.line())])
        elif code == b"(":
            below.append(stack)
            stack = []
        elif code in b"eutdl" or code in (0x90, 0x91):
            items, stack = stack, below.pop()
            if code == b"d" or code == b"l" or code == 0x91:
                stack.append({} if code == b"d" else [])
            if code == b"t":
                stack.append(tuple(items))
            elif code == b"u" or code == b"d":
                fill(<dict?>stack[-1], items)
            else:
                (<list?>stack[-1]).extend(items)
            if source.position >= next_report:
                next_report = source.position + PROGRESS_BYTES
                progress.update("unpickling", source.position, source.size)
        elif code == b"a":
            item = stack.pop()
            (<list?>stack[-1]).append(item)
        elif code == b"s":
            items = last(stack, 2)
            fill(<dict?>stack[-1], items)
        elif 0x85 <= code <= 0x87:
            stack.append(tuple(last(stack, code - 0x84)))
        elif code == 0x80:
            source.take(1)
        elif code == 0x95:
            source.take(8)
        elif code == b".":
            if below or len(stack) != 1:
                raise ValueError
            return stack[0]
        elif code in b"ci" or code == 0x93:
            refuse(last(stack, 2) if code == 0x93 else [source.line(), source.line()])
        elif code in (0x82, 0x83, 0x84):
            refuse(["a registered extension"])
        else:
            stack.append(value(source, code))


cdef object value(Input source, unsigned char code):
    """What an opcode makes that needs nothing from the stack. A set becomes a list."""
    if code == b"K" or code == b"M":
        return source.number(1 if code == b"K" else 2)
    if code == b"J":
        return <int32_t>source.number(4)
    if code == 0x8A or code == 0x8B:
        return source.integer(1 if code == 0x8A else 4)
    if code == 0x8C or code == b"X" or code == 0x8D:
        return source.string(1 if code == 0x8C else 4 if code == b"X" else 8)
    if code == b"}":
        return {}
    if code == b"]" or code == 0x8F:
        return []
    if code == b")":
        return ()
    if code == b"N":
        return None
    if code == 0x88 or code == 0x89:
        return code == 0x88
    if code == b"G":
        return DOUBLE.unpack(source.take(8)[:8])[0]
    if code == b"C" or code == b"B" or code == 0x8E or code == 0x96:
        return source.counted(1 if code == b"C" else 4 if code == b"B" else 8)
    if code == b"I" or code == b"L":
        digits = source.line()
        return digits == b"01" if digits in (b"00", b"01") else int(digits.removesuffix(b"L"))
    if code == b"F":
        return float(source.line())
    if code == b"V":
        return source.line().decode("raw_unicode_escape")
    raise ValueError


cdef list last(list stack, Py_ssize_t count):
    if len(stack) < count:
        raise ValueError
    items = stack[-count:]
    del stack[-count:]
    return items


cdef remember(list memo, Py_ssize_t index, item):
    """Pickles number their memos in order, from 0 or from 1."""
    if index == 1 and not memo:
        memo.append(None)
    if index == len(memo):
        memo.append(item)
    else:
        memo[index] = item


cdef fill(dict target, list items):
    """Keeps only keys that are text, as a snapshot's are. Hashing others can take for ever."""
    cdef Py_ssize_t index
    for index in range(0, len(items), 2):
        key, item = items[index], items[index + 1]
        if type(key) is str:
            target[key] = item


cdef refuse(list parts):
    words = [part.decode("latin-1") if type(part) is bytes else part for part in parts]
    name = ".".join(words)[:100]
    raise FormatError(
        f"this pickle names a global, {name!r}, which a PyTorch memory snapshot never does. It "
        "was refused, and nothing in it was run"
    )
