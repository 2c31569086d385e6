"""What a pool was asked to do, and what it did about it, in order."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free, realloc
from libc.string cimport memmove, memset

ACTIONS = {
    "allocate": ALLOCATE, "attempt": ATTEMPT, "free": FREE, "flush": FLUSH, "end_pool": END_POOL
}


@cython.final
cdef class Steps:
    """There is always an empty step past the end."""

    def __dealloc__(self):
        free(self.steps)

    def __len__(self):
        return self.count

    cdef bint make_room(self, Py_ssize_t capacity) noexcept:
        cdef Step* steps = <Step*>realloc(self.steps, capacity * sizeof(Step))
        if steps != NULL:
            self.steps, self.capacity = steps, capacity
        return steps != NULL

    cdef Step* add(self, Action action, int64_t time_ns, int64_t nbytes) except NULL:
        if self.count + 1 >= self.capacity and not self.make_room(self.capacity * 3 // 2 + 1024):
            raise MemoryError
        cdef Step* step = self.steps + self.count
        self.count += 1
        memset(step, 0, 2 * sizeof(Step))
        step.action, step.time_ns, step.nbytes = action, time_ns, nbytes
        return step

    def as_bytes(self):
        return (<char*>self.steps)[:self.count * sizeof(Step)] if self.count else b""

    @staticmethod
    def from_bytes(const unsigned char[::1] data, uint32_t least_slots):
        cdef Steps self = Steps()
        self.slots = least_slots
        cdef const Step* given
        cdef Py_ssize_t index
        for index in range(data.shape[0] // sizeof(Step)):
            given = <const Step*>&data[0] + index
            self.add(SKIP, 0, 0)[0] = given[0]
            self.slots = max(self.slots, given.slot + 1)
        return self

    def request_at(self, Py_ssize_t index):
        """(time, bytes, stack), or None if that step is not a request."""
        cdef Step* step = self.steps + index
        if not 0 <= index < self.count or step.action not in (ALLOCATE, ATTEMPT):
            return None
        return step.time_ns, step.nbytes, step.stack

    def kinds_of_segment(self):
        """Gives (time, whether expandable) for the default pool's first new segment, and for each
        that is of the other kind than the one before."""
        cdef Py_ssize_t index
        cdef Step* step
        cdef int last = -1
        found = []
        for index in range(self.count):
            step = self.steps + index
            if step.action == RESERVED and step.pool == 0 and step.code != last:
                found.append((step.time_ns, step.code != 0))
                last = step.code
        return found

    def mark_fatal(self, int64_t time_ns):
        """Marks the last request that failed at this time. Gives its index, or None."""
        cdef Py_ssize_t index
        for index in range(self.count - 1, -1, -1):
            if self.steps[index].action == ATTEMPT and self.steps[index].time_ns == time_ns:
                self.steps[index].code = True
                return index
        return None

    def peaks(self, int64_t requested, int64_t pending):
        """The most that was requested, with and without pending blocks, from these at the start.
        Requests that failed count only if fatal."""
        cdef int64_t most = requested, most_live = requested - pending
        cdef Step* step
        cdef Py_ssize_t index
        for index in range(self.count):
            step = self.steps + index
            if step.action == ALLOCATE or (step.action == ATTEMPT and step.code):
                if step.nbytes > MOST_BYTES - requested and step.action == ALLOCATE:
                    raise ValueError("This run's requests add up to more than any device has.")
                most = max(most, requested + step.nbytes)
                most_live = max(most_live, requested + step.nbytes - pending)
                requested += step.nbytes * (step.action == ALLOCATE)
            elif step.action == DEFER:
                pending += step.nbytes
            elif step.action == FREE:
                requested -= step.nbytes
                pending -= step.nbytes * step.code
        return most, most_live

    def lifetimes(self, Py_ssize_t end, Py_ssize_t most):
        """(stacks, sizes, ends) of the allocations in the last `most` steps before `end`. A block's
        end is how many of them had been made when it was freed, or -1 if it was not."""
        cdef Py_ssize_t index
        cdef Step* step
        cdef list stacks = [], sizes = [], ends = []
        cdef dict live = {}
        end = min(end, self.count)
        for index in range(max(end - most, 0), end):
            step = self.steps + index
            if step.action == ALLOCATE:
                live[step.slot] = len(ends)
                stacks.append(step.stack)
                sizes.append(step.nbytes)
                ends.append(-1)
            elif step.action == FREE and step.slot in live:
                ends[live.pop(step.slot)] = len(ends)
        return stacks, sizes, ends

    def misses(self, int64_t reserved):
        """For each request that failed, followed a flush, or mapped pages: the fields of
        room.Miss. `reserved` is the pool's at the start."""
        cdef Py_ssize_t index, first = 0
        cdef Step* step
        cdef Step* flush = NULL
        cdef int64_t before = reserved, after = reserved
        cdef bint missed = False, mapped = False
        found = []
        for index in range(self.count):
            step = self.steps + index
            if step.action == RESERVED:
                reserved += step.nbytes
                missed, mapped = True, step.code
            elif step.action == RELEASED:
                after = reserved = reserved - step.nbytes
            elif step.action == FLUSH:
                if flush != NULL and flush.stack != step.stack:
                    first, before = flush - self.steps + 1, flush.address
                flush, step.address = step, reserved
            elif step.action != END_POOL and not (step.action == FREE and step.code):
                if step.action == ATTEMPT or (
                    step.action == ALLOCATE and (mapped or (missed and flush != NULL))
                ):
                    found.append((
                        first, index, step.nbytes, before, after, step.action == ATTEMPT,
                        step.address if step.action == ATTEMPT and step.address >= 0 else None,
                        flush.code if flush != NULL else None,
                        flush != NULL and step.stack and flush.stack == step.stack,
                        self.largest_released(first, index),
                    ))
                reserved += step.nbytes * (step.action == SAMPLED)
                first, before, after = index + 1, reserved, reserved
                flush, missed, mapped = NULL, False, False
        return found

    cdef int64_t largest_released(self, Py_ssize_t first, Py_ssize_t last) noexcept:
        """On the stream of the request at `last`, if no pending block can have been in it."""
        cdef int64_t largest = 0
        cdef Py_ssize_t index
        for index in range(first, last):
            if self.steps[index].action == FREE:
                return 0
            if self.steps[index].action == RELEASED:
                if self.steps[index].stream == self.steps[last].stream:
                    largest = max(largest, self.steps[index].nbytes)
        return largest

    def leave_flush_to_the_pool(self, Py_ssize_t first, Py_ssize_t last, int64_t oversize):
        """Drops the flush that a request forced. The pending blocks that the flush waited for
        were not free yet when the request was made, so their frees go after it. Releasing only
        its own stream's blocks of `oversize` or more, which comes first, waits for none."""
        cdef Step late
        cdef Py_ssize_t index
        if not 0 <= first <= last < self.count:
            raise IndexError(last)
        cdef uint32_t pool = self.steps[last].pool
        for index in range(first, last if pool else first):
            if self.steps[index].action == END_POOL and self.steps[index].pool == pool:
                self.steps[index].action = SKIP
            elif self.steps[index].action == RELEASED and self.steps[index].pool != pool:
                return  # only some versions flush for a private pool, so no model does
        cdef Py_ssize_t waited_from = first
        for index in range(first, last):
            if self.steps[index].action == FLUSH:
                waited_from = index
            if self.steps[index].action == FLUSH or self.steps[index].action == RELEASED and (
                self.steps[index].nbytes < oversize
                or self.steps[index].stream != self.steps[last].stream
            ):
                break
        for index in range(last - 1, first - 1, -1):
            if self.steps[index].action == FLUSH:
                self.steps[index].action = SKIP
            elif self.steps[index].action == FREE and index >= waited_from:
                late = self.steps[index]
                memmove(self.steps + index, self.steps + index + 1, (last - index) * sizeof(Step))
                self.steps[last] = late
                last -= 1
