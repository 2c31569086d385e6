"""A pool's counters for each size class and, if it has them, each free list's own key."""

cimport cython
from libc.stdint cimport int64_t


cdef inline void count(
    BucketRow* row, int sign, int64_t size, int64_t requested, int outcome
) noexcept nogil:
    row.blocks += sign
    row.in_use_bytes += sign * size
    row.requested_bytes += sign * requested
    row.hits += outcome == HIT
    row.misses += outcome == MISS


cdef inline void restart(BucketRow* row) noexcept nogil:
    row.earlier_hits += row.hits
    row.earlier_misses += row.misses
    row.hits = row.misses = 0


cdef inline bint is_used(BucketRow* row) noexcept nogil:
    return row.blocks or row.hits or row.misses or row.earlier_hits or row.earlier_misses


cdef tuple as_tuple(size, BucketRow* row, int64_t cached_blocks, int64_t cached_bytes):
    return (
        size, row.blocks, row.requested_bytes, row.in_use_bytes, cached_blocks, cached_bytes,
        row.hits, row.misses, row.earlier_hits, row.earlier_misses,
    )


cdef tuple keyed_tuple(size, BucketRow* row):
    return as_tuple(size, row, row.segments - row.blocks, row.reserved_bytes - row.in_use_bytes)


@cython.final
cdef class BucketCounts:
    """In a keyed pool every block is a whole segment. Keys past the bound fold into `other`."""

    def __cinit__(self, bint keyed):
        self.keys = HashTable(sizeof(BucketRow)) if keyed else None

    cdef void block(self, int sign, int64_t size, int64_t requested, int outcome) noexcept nogil:
        cdef BucketRow* row
        count(&self.classes[size_class(size)], sign, size, requested, outcome)
        if self.keys is not None:
            row = <BucketRow*>self.keys.find(size)
            count(row if row != NULL else &self.other, sign, size, requested, outcome)

    cdef void segment(self, int sign, int64_t size) noexcept nogil:
        if self.keys is None:
            return
        cdef BucketRow* row = <BucketRow*>self.keys.find(size)
        # While `other` holds segments this size may be among them, so it gets no row yet.
        if row == NULL and self.keys.count < MAX_KEYS and self.other.segments == 0:
            row = <BucketRow*>self.keys.insert(size)
        if row == NULL:
            row = &self.other
        row.segments += sign
        row.reserved_bytes += sign * size

    cdef void fold_empty(self) noexcept nogil:
        """At the bound, makes room for new keys by folding those that hold nothing."""
        cdef int64_t empty[MAX_KEYS]
        cdef Py_ssize_t index, found = 0, cursor = 0
        if self.keys is None or self.keys.count < MAX_KEYS:
            return
        cdef BucketRow* row = <BucketRow*>self.keys.next(&cursor)
        while row != NULL:
            if row.segments == 0:
                self.other.hits += row.hits
                self.other.misses += row.misses
                self.other.earlier_hits += row.earlier_hits
                self.other.earlier_misses += row.earlier_misses
                empty[found] = row.size
                found += 1
            row = <BucketRow*>self.keys.next(&cursor)
        for index in range(found):
            self.keys.remove(self.keys.find(empty[index]))

    cdef void begin_window(self) noexcept nogil:
        cdef Py_ssize_t exponent, cursor = 0
        for exponent in range(<int>SIZE_CLASSES):
            restart(&self.classes[exponent])
        if self.keys is None:
            return
        restart(&self.other)
        cdef BucketRow* row = <BucketRow*>self.keys.next(&cursor)
        while row != NULL:
            restart(row)
            row = <BucketRow*>self.keys.next(&cursor)

    cdef list read_classes(self, Spans spans):
        cdef int exponent
        return [
            as_tuple(
                <object>1 << exponent,
                &self.classes[exponent],
                spans.class_spans[exponent],
                spans.class_bytes[exponent],
            )
            for exponent in range(<int>SIZE_CLASSES)
            if is_used(&self.classes[exponent]) or spans.class_spans[exponent]
        ]

    cdef list read_keys(self):
        if self.keys is None:
            return None
        cdef Py_ssize_t cursor = 0
        cdef BucketRow* row = <BucketRow*>self.keys.next(&cursor)
        rows = []
        while row != NULL:
            rows.append(keyed_tuple(row.size, row))
            row = <BucketRow*>self.keys.next(&cursor)
        rows.sort()
        if is_used(&self.other) or self.other.segments:
            rows.append(keyed_tuple(None, &self.other))
        return rows
