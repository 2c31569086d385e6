"""The free lists of PyTorch's allocator, and the pages of its expandable segments."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from memviz.ledger._native cimport EXPANDABLE, SMALL, Fit, Ordered, Segment, Sizes, Span

from memviz.model.errors import OutOfMemoryError
from memviz.devices._native import RANGE_BYTES as _RANGE_BYTES

cdef int64_t RANGE_BYTES = _RANGE_BYTES

cdef struct Lists:
    int64_t stream, private_pool, unused, number


@cython.final
cdef class PyTorchCache(SpanCache):
    """There is a list for each stream, private pool and class of size. To the spans, a list's
    number is their stream. It is odd for small blocks.

    An expandable segment is a range of addresses, one for each list, and each run of its pages
    that are mapped is a segment to the spans.
    """

    cdef Sizes sizes
    cdef Ordered lists
    cdef Lists last
    cdef dict ranges
    cdef set ended_pools
    cdef int64_t count, slack, small_page, large_page
    # What a miss has made room at goes to its request, whatever else fits by then.
    cdef int64_t fresh_address, fresh_size, fresh_list

    def __cinit__(self, settings):
        self.lists, self.ranges, self.ended_pools = Ordered(sizeof(Lists), 3), {}, set()
        self.obey(settings, ())

    def obey(self, settings, no_split_pools):
        self.sizes = Sizes(settings.as_in_a_snapshot() | {"no_split_pools": no_split_pools})
        self.slack = (settings.max_non_split_rounding_mb or settings.large_segment_size_mb) << 20
        self.small_page, self.large_page = settings.page_bytes(1), settings.page_bytes(SMALL + 1)

    cdef int64_t list_for(self, int64_t size, int64_t stream) noexcept:
        cdef Lists* found = &self.last
        if not found.number or found.stream != stream or found.private_pool != self.private_pool:
            self.last = Lists(stream, self.private_pool, 0, self.count + 2)
            found = <Lists*>self.lists.floor(&self.last)
            if found != NULL and found.stream == stream and found.private_pool == self.private_pool:
                self.last = found[0]
            else:
                self.lists.insert(&self.last)
                self.count += 2
        return self.last.number + (size <= SMALL)

    cdef int64_t rounded(self, int64_t nbytes) noexcept:
        return self.sizes.rounded(nbytes)

    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept:
        cdef int64_t number = self.list_for(1 if size == self.small_page else size, stream)
        if self.spans.add_segment(address, size, number):
            self.spans.segment_at(address).tag = self.private_pool << 1
            self.fresh_address = address

    def give_next(self, int64_t size, int64_t stream):
        """The room just made is for this request."""
        self.fresh_size, self.fresh_list = size, self.list_for(size, stream)

    cdef int64_t take(self, int64_t* size, int64_t stream) noexcept:
        cdef int64_t number = self.list_for(size[0], stream)
        cdef Span* span = NULL
        if self.recorded_bytes:
            return self.take_as_recorded(size, number)
        if self.fresh_size == size[0] and self.fresh_list == number:
            self.fresh_size, span = 0, self.spans.span_at(self.fresh_address)
        if span != NULL and span.size >= size[0] and span.stream == number:
            size[0] = self.taken(size[0], span.size)
            return self.carve(span.address, size[0], number)
        cdef Fit* fit = self.best_for(size[0], number)
        if fit == NULL:
            return 0
        size[0] = self.taken(size[0], fit.size)
        return self.carve(fit.address, size[0], number)

    cdef inline int64_t taken(self, int64_t size, int64_t free_bytes) noexcept:
        if self.private_pool and self.sizes.never_splits(self.private_pool):
            return free_bytes
        return self.sizes.taken(size, free_bytes, False)

    cdef Fit* best_for(self, int64_t size, int64_t number) noexcept:
        cdef Fit* span = self.spans.best_fit(size, number)
        cdef Fit* larger
        cdef int64_t reach, limit = self.sizes.max_split
        # Once they are turned off, expandable segments serve no more requests.
        while self.ranges and not self.sizes.expandable and span != NULL and (
            self.spans.segment_at(span.address).tag & EXPANDABLE
        ):
            span = self.spans.next_fit(span)
        # A span that could grow counts as what it could grow to, so is kept for larger requests.
        while span != NULL and self.sizes.expandable and (reach := self.reach(span)) > span.size:
            larger = self.spans.next_fit(span)
            if larger == NULL or self.reach(larger) >= reach:
                break
            span = larger
        if span == NULL or span.size >= (limit if size < limit else size + self.slack):
            return NULL
        return span

    cdef int64_t reach(self, Fit* span) noexcept:
        """Its size, with that of the unmapped pages after it."""
        cdef int64_t end = span.address + span.size
        if end & ((1 << 21) - 1):  # no page ends here
            return span.size
        cdef Segment* segment = self.spans.segment_at(span.address)
        if end < segment.address + segment.size or not segment.tag & EXPANDABLE:
            return span.size
        return self.next_mapped(end) - span.address

    cdef int64_t next_mapped(self, int64_t address) noexcept:
        """At or after an address in a range. Failing that, the end of the range."""
        cdef Segment* segment = self.spans.next_segment(address - 1)
        return min(segment.address if segment != NULL else INT64_MAX, end_of_range(address))

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        cdef Segment* segment = self.spans.segment_at(address)
        if segment != NULL:
            self.spans.restore(address, size, segment.stream)

    def end_pool(self, int64_t private_pool):
        """Its owner is gone, so a flush may release it."""
        self.ended_pools.add(private_pool)

    cdef bint is_kept(self, Segment* segment) noexcept:
        return segment.tag >> 1 and segment.tag >> 1 not in self.ended_pools

    cdef bint may_release(self, Segment* segment) noexcept:
        return not (segment.tag & EXPANDABLE or self.is_kept(segment))

    def release_oversize(self, Shard shard, int64_t size, int64_t stream):
        """Releases one block that is too large to split and would hold `size`, or else such
        blocks from the largest down. Says whether that came to enough."""
        cdef int64_t number = self.list_for(size, stream), limit = self.sizes.max_split
        cdef int64_t wanted = max(size, limit)
        cdef Fit* span = self.spans.best_fit(wanted, number)
        if span != NULL:
            return self.release_whole(shard, span) > 0
        while wanted > 0 and (span := self.spans.largest(number)) != NULL and span.size >= limit:
            if not (released := self.release_whole(shard, span)):
                break
            wanted -= released
        return wanted <= 0

    cdef int64_t release_whole(self, Shard shard, Fit* span) except -1:
        cdef Segment* segment = self.spans.segment_at(span.address)
        cdef int64_t address = segment.address, size = segment.size
        if segment.used or segment.tag & EXPANDABLE:
            return 0
        self.spans.remove_segment(segment)
        shard.release(address)
        return size

    def range_for(self, Shard shard, int64_t size, int64_t stream):
        number = self.list_for(size, stream)
        if number not in self.ranges:
            self.ranges[number] = shard.upstream._new_range()
        return self.ranges[number]

    def expand(self, Engine engine, Shard shard, int64_t size, int64_t stream):
        """Maps pages at the lowest place where free and unmapped bytes in a row hold `size`."""
        cdef int64_t start = self.room_in(self.range_for(shard, size, stream), size)
        cdef int64_t page = self.small_page if size <= SMALL else self.large_page
        cdef int64_t at = start, end
        cdef Span* span
        if start == 0:
            raise OutOfMemoryError("its expandable segment has run out of addresses")
        while at < start + size:
            if (span := self.spans.span_at(at)) != NULL:
                at = span.address + span.size
            else:
                end = min(at + round_up(start + size - at, page), self.next_mapped(at))
                self.map(engine, shard, at, end - at, size, stream)
        self.fresh_address = start

    cdef int64_t room_in(self, int64_t base, int64_t size) noexcept:
        cdef int64_t start = base, at = base, limit = end_of_range(base)
        cdef Segment* segment
        cdef Span* span
        while at < limit:
            at = self.next_mapped(at)
            if at == limit:
                break
            segment, span = self.spans.segment_at(at), self.spans.span_at(at)
            # The free span at the very start of a range has no unmapped pages beside it.
            if at > base and at + (span.size if span != NULL else 0) - start >= size:
                return start
            at = segment.address + segment.size
            if segment.used:
                span = self.spans.span_at(at - 1)
                start = span.address if span != NULL else at
        return start if limit - start >= size else 0

    cpdef map(
        self, Engine engine, Shard shard, int64_t address, int64_t nbytes, int64_t size,
        int64_t stream,
    ):
        """Maps pages for the list that blocks of `size` are in."""
        shard.map(address, nbytes, stream, engine.stack)
        if not self.spans.add_segment(address, nbytes, self.list_for(size, stream)):
            raise MemoryError
        self.spans.segment_at(address).tag = self.private_pool << 1 | EXPANDABLE
        self.spans.join(address)
        self.spans.join(address + nbytes)

    def unmap_free_pages(self, Shard shard):
        cdef int64_t at = 0, base, page, start, end
        cdef Segment* segment
        cdef Span* span
        while self.ranges and (span := self.spans.first_span(at)) != NULL:
            at, base = span.address + span.size, end_of_range(span.address) - RANGE_BYTES
            page = self.small_page if span.stream & 1 else self.large_page
            start, end = base + round_up(span.address - base, page), at - (at - base) % page
            segment = self.spans.segment_at(start) if start < end else NULL
            if segment != NULL and segment.tag & EXPANDABLE and not self.is_kept(segment):
                self.spans.split(start)
                self.spans.split(end)
                self.spans.remove_segment(self.spans.segment_at(start))
                shard.unmap(start, end - start)


cdef inline int64_t end_of_range(int64_t address) noexcept:
    return (address | (RANGE_BYTES - 1)) + 1
