"""Numbers the stacks of a PyTorch snapshot, each a list of dicts, innermost first."""

cimport cython
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uint32_t, uint64_t

from memviz.ledger._native cimport HashTable

from memviz.model.names import text

# Half of the frames kept are the outermost, which is where the user's own tend to be.
cdef enum:
    MAX_DEPTH = 512

# For blocks that were made before the trace, by a line that it does not tell.
BEFORE_THE_TRACE = 1

cdef struct Seen:
    uint64_t identity
    uint32_t number


@cython.final
cdef class StackNumbers:
    """Entries share their lists and frames, so most are known by their identity alone.

    If given, `renumber(frames)` says what number each distinct stack is to have.
    """

    def __cinit__(self, renumber=None):
        self.renumber = renumber
        self.by_identity = HashTable(sizeof(Seen))
        self.frame_numbers, self.stack_numbers = {}, {b"": 0} if renumber is None else {}
        self.frames, self.stacks, self.held = [], [(), ()], []

    def all(self):
        """The frames of each stack, by its number. Each is (file, line, function)."""
        return self.stacks

    cdef uint32_t number(self, frames) except? 0:
        if frames is None:
            return 0
        if type(frames) is not list and type(frames) is not tuple:
            raise TypeError("frames must be a list")
        cdef Seen* seen = <Seen*>self.by_identity.find(<uint64_t><PyObject*>frames)
        if seen != NULL:
            return seen.number
        cdef uint32_t numbers[MAX_DEPTH]
        cdef Py_ssize_t index, count = len(frames), depth = min(count, <Py_ssize_t>MAX_DEPTH)
        cdef PyObject** items = PySequence_Fast_ITEMS(frames)
        for index in range(depth):
            numbers[index] = self.frame_number(
                <object>items[index if index < MAX_DEPTH // 2 else count - depth + index]
            )
        key = (<char*>numbers)[:depth * sizeof(uint32_t)]
        number = self.stack_numbers.get(key)
        if number is None:
            stack = tuple([self.frames[numbers[index]] for index in range(depth)])
            number = len(self.stacks) if self.renumber is None else self.renumber(stack)
            self.stack_numbers[key] = number
            self.stacks.append(stack)
        self.remember(frames, number)
        return number

    cdef uint32_t frame_number(self, frame) except? 0:
        if not isinstance(frame, dict):
            raise TypeError("a frame must be a dict")
        cdef Seen* seen = <Seen*>self.by_identity.find(<uint64_t><PyObject*>frame)
        if seen != NULL:
            return seen.number
        file, line = frame.get("filename", ""), frame.get("line", 0)
        function = frame.get("name", "")
        if not (isinstance(file, str) and isinstance(line, int) and isinstance(function, str)):
            raise TypeError("a frame must have a file, a line and a name")
        number = self.frame_numbers.setdefault((file, line, function), len(self.frames))
        if number == len(self.frames):
            if not (file.isascii() and function.isascii()):
                file, function = text(file), text(function)
            self.frames.append((file, int(line), function))
        self.remember(frame, number)
        return number

    cdef remember(self, item, uint32_t number):
        cdef Seen* seen = <Seen*>self.by_identity.insert(<uint64_t><PyObject*>item)
        if seen == NULL:
            raise MemoryError
        seen.number = number
        self.held.append(item)
