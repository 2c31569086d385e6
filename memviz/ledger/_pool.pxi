"""The exact account of one pool on one device."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

from memviz.ledger.interpreter cimport PyGC_Disable, PyGC_Enable

from collections import deque

from memviz.model.faults import report_fault

cdef enum:
    MAX_CONTEXTS = 8

cdef uint32_t last_number = 0

# (pool, time, requested bytes, stack) of each live failure that nobody has been told of yet.
new_failures = deque(maxlen=64)


@cython.final
cdef class PoolLedger:
    """Takes a pool's events, keeps its state, and passes the events on to the history.

    Without `has_segments`, the pool is taken to reserve exactly what is in use. Spans are
    followed by address alone, so all of them are filed under stream 0. An event that finds no
    memory for its row is counted in `lost_events`.

    A watch that begins while another is running gets a `copy`, which takes the same events and has
    its own peaks and counts. A third watch gets a copy of that one.
    """

    def __cinit__(
        self, History history not None, *, bint has_segments, bint keyed=False, uint32_t number=0
    ):
        global last_number
        last_number += number == 0
        self.number, self.history, self.has_segments = number or last_number, history, has_segments
        self.blocks, self.stacks = HashTable(sizeof(BlockRow)), HashTable(sizeof(StackRow))
        self.labels = HashTable(sizeof(LabelRow))
        self.spans, self.buckets = Spans(False), BucketCounts(keyed)
        self.timeline, self.stack_lows, self.contexts = Timeline(512), StackLows(self.stacks), []
        self.metric_counts = MetricCounts()
        self.layout = self.peak = 1
        self.is_watched = history.live

    cdef void catch_up(self) noexcept nogil:
        """An event that skips the queue must find the queued ones taken, and the worker done."""
        if self.history.live:
            join_the_order()

    cdef inline void pass_on(self, const Record* record) noexcept nogil:
        if self.copy is not None:
            apply(record, self.copy)

    cpdef int64_t allocate(
        self, int64_t now, int64_t address, int64_t requested, int64_t size, int64_t stream,
        uint32_t stack, int outcome, uint32_t label=0,
    ) noexcept nogil:
        """Gives the block's serial number."""
        self.catch_up()
        if address == 0:  # an empty request has no block
            return 0
        cdef Counters* counters = &self.counts
        cdef BlockRow* block = <BlockRow*>self.blocks.insert(address)
        if block != NULL and block.serial:
            # The address is in use again, so its last block was freed where we could not see.
            self.free(now, address, 0)
            block = <BlockRow*>self.blocks.insert(address)
        if block == NULL:
            counters.lost_events += 1
            return 0
        self.serial += 1
        block[0] = BlockRow(
            address, requested, size, stream, now, self.serial, stack, 0, False, label, self.peak
        )
        charge_label(self, block, 1)
        if not self.has_segments:
            counters.reserved_bytes += size
        elif self.spans.carve(address, size, 0):
            block.layout = self.layout
        else:
            self.unplaced_bytes += size
        counters.requested_bytes += requested
        counters.in_use_bytes += size
        counters.live_blocks += 1
        counters.allocations += 1
        counters.hits += outcome == HIT
        counters.misses += outcome == MISS
        counters.releasing_ns = 0
        self.buckets.block(1, size, requested, outcome)
        see_request(self.metric_counts, requested)
        self.allocated_bytes = saturating_sum(self.allocated_bytes, size)
        cdef StackRow* row = self.charge(stack, 1, size)
        if row != NULL:
            row.allocations += 1
            if label >> ROLE_BITS:
                row.layer = label >> ROLE_BITS if row.layer in (0, label >> ROLE_BITS) else -1
            row.allocated_bytes = saturating_sum(row.allocated_bytes, size)
            see_allocation(self.stack_lows, row, now, counters.allocations, self.allocated_bytes)
        cdef Record* record = self.history.add(ALLOCATE, now, self.number)
        describe(record, block)
        record.code = outcome
        self.pass_on(record)
        self.changed(now, False)
        return self.serial

    cpdef void defer(self, int64_t now, int64_t address) noexcept nogil:
        """The block at an address is no longer in use, but waits for another stream."""
        self.catch_up()
        cdef BlockRow* block = <BlockRow*>self.blocks.find(address)
        if block == NULL or block.pending:
            return
        self.end_use(block)
        block.pending = True
        self.counts.pending_bytes += block.size
        cdef Record* record = self.history.add(PENDING, now, self.number)
        describe(record, block)
        self.pass_on(record)
        self.changed(now, False)

    cpdef bint free(self, int64_t now, int64_t address, int64_t serial) noexcept nogil:
        """Frees the block at an address, if there is one and it has this serial (or any: 0)."""
        self.catch_up()
        cdef Counters* counters = &self.counts
        cdef BlockRow* block = <BlockRow*>self.blocks.find(address)
        if block == NULL or (serial and block.serial != serial):
            return False
        if not self.has_segments:
            counters.reserved_bytes -= block.size
        elif block.layout == self.layout:
            self.spans.restore(address, block.size, 0)
        else:
            self.unplaced_bytes -= block.size
        counters.requested_bytes -= block.requested
        if block.pending:
            counters.pending_bytes -= block.size
        else:
            self.end_use(block)
        cdef Record* record = self.history.add(FREE, now, self.number)
        describe(record, block)
        record.code = block.pending
        self.pass_on(record)
        self.blocks.remove(block)
        self.changed(now, False)
        return True

    cdef void end_use(self, BlockRow* block) noexcept nogil:
        cdef Counters* counters = &self.counts
        counters.in_use_bytes -= block.size
        counters.live_blocks -= 1
        counters.frees += 1
        if block.serial <= self.window_serial:
            counters.earlier_bytes -= block.size
        self.buckets.block(-1, block.size, block.requested, UNKNOWN)
        self.charge(block.stack, -1, block.size)
        charge_label(self, block, -1)

    cpdef void reserve(
        self, int64_t now, int64_t address, int64_t size, int64_t stream, uint32_t stack,
        int64_t tag=0,
    ) noexcept nogil:
        if not self.has_segments or size <= 0:
            return
        self.catch_up()
        if self.spans.overlaps(address, size):
            # Segments can't overlap: what we knew of the layout is out of date.
            self.forget(now)
        if not self.add_segment(address, size, stream, tag):
            return
        self.counts.reserved_bytes += size
        self.metric_counts.reserves += not self.metric_counts.is_told
        self.end_refill(now)
        cdef Record* record = self.history.add(RESERVE, now, self.number)
        record.address, record.size, record.stream, record.stack = address, size, stream, stack
        record.code, record.amount = tag & EXPANDABLE, tag >> 1
        self.pass_on(record)
        self.changed(now, False)

    cdef bint add_segment(
        self, int64_t address, int64_t size, int64_t stream, int64_t tag
    ) noexcept nogil:
        if not self.spans.add_segment(address, size, 0):
            self.counts.lost_events += 1
            return False
        cdef Segment* segment = self.spans.segment_at(address)
        segment.stream, segment.tag = stream, tag
        self.spans.has_tags |= tag != 0
        if tag & EXPANDABLE:
            self.spans.join(address)
            self.spans.join(address + size)
        self.buckets.segment(1, size)
        return True

    cpdef void release(self, int64_t now, int64_t address, int64_t size=0) noexcept nogil:
        """Releases the segment at an address, or only `size` bytes of it from there."""
        self.catch_up()
        if size:
            self.spans.split(address)
            self.spans.split(address + size)
        cdef Segment* segment = self.spans.segment_at(address)
        if segment == NULL:
            return
        cdef Record* record = self.history.add(RELEASE, now, self.number)
        record.address, record.size, record.stream = address, segment.size, segment.stream
        record.code, record.amount = segment.tag & EXPANDABLE, segment.tag >> 1
        self.pass_on(record)
        self.counts.reserved_bytes -= segment.size
        self.metric_counts.releases += not self.metric_counts.is_told
        self.counts.releasing_ns = self.counts.releasing_ns or now
        self.buckets.segment(-1, segment.size)
        self.spans.remove_segment(segment)
        self.changed(now, False)

    cpdef void flush(self, int64_t now, int64_t size, int cause, uint32_t stack) noexcept nogil:
        """Follows the releases that it sums up."""
        self.catch_up()
        cdef Record* record = self.history.add(FLUSH, now, self.number)
        record.size, record.code, record.stack = size, cause, stack
        self.pass_on(record)
        cdef Counters* c = &self.counts
        c.flushes += 1
        if cause == HEADROOM or cause == REFUSED:
            c.forced_flushes += 1
            c.forced_bytes += size
            c.forced_stack, c.refilling_ns = stack, c.releasing_ns or now
        c.releasing_ns = 0
        self.buckets.fold_empty()

    cdef void end_refill(self, int64_t now) noexcept nogil:
        """A forced flush takes from its first release to the segment that it made room for."""
        if self.counts.refilling_ns:
            self.counts.forced_ns += max(now - self.counts.refilling_ns, 0)
        self.counts.refilling_ns = self.counts.releasing_ns = 0

    cpdef void failure(
        self, int64_t now, int64_t requested, int64_t stream, uint32_t stack,
        int64_t device_free=-1, bint is_rounded=False, uint32_t label=0,
    ) noexcept:
        drain()
        self.count_failure(now, requested, stream, stack, device_free, is_rounded, label)
        self.add_contexts()

    cdef void count_failure(
        self, int64_t now, int64_t requested, int64_t stream, uint32_t stack, int64_t device_free,
        bint is_rounded, uint32_t label,
    ) noexcept nogil:
        cdef Record* record = self.history.add(FAILURE, now, self.number)
        record.amount, record.stream, record.stack = requested, stream, stack
        record.code, record.address = device_free >= 0, max(device_free, 0)
        cdef Counters* c = &self.counts
        c.failures += 1
        c.failure_is_rounded = record.before = is_rounded
        c.failure_ns, c.failure_stack = now, stack
        c.failure_label = record.label = label
        c.failure_requested_bytes, c.failure_device_free_bytes = requested, device_free
        c.failure_in_use_bytes, c.failure_reserved_bytes = c.in_use_bytes, c.reserved_bytes
        self.pass_on(record)
        self.changed(now, True)
        self.end_refill(now)

    cdef void add_contexts(self) noexcept:
        """Notes how things stood at the failure that has just been counted."""
        cdef PoolLedger ledger = self
        cdef Counters* c = &self.counts
        cdef bint collecting = PyGC_Disable()
        try:
            failure = c.failure_ns, c.failure_requested_bytes, c.failure_stack
            if self.history.live:
                new_failures.append((self.number, *failure))
            while ledger is not None:
                more = c.failure_device_free_bytes, c.failure_is_rounded, c.failure_label
                ledger.add_context(*failure, *more)
                ledger = ledger.copy
        except Exception as error:
            report_fault("recording an out-of-memory error", error)
        finally:
            if collecting:
                PyGC_Enable()

    def add_context(
        self, int64_t now, int64_t requested, uint32_t stack, int64_t device_free, bint is_rounded,
        uint32_t label=0,
    ):
        """See evidence.FailureContext. Failures that come too thick get no survey."""
        cdef Counters* c = &self.counts
        drain()
        cdef bint collecting = PyGC_Disable()
        cdef bint affordable = self.surveyed <= 64 * self.serial + 1_000_000
        self.surveyed += (self.blocks.count + self.stacks.count + 1) * affordable
        try:
            same = [context for context in self.contexts if context["stack"] == stack]
            context = {
                "time_ns": now, "stack": stack, "repeats": same[0]["repeats"] + 1 if same else 1,
                "requested_bytes": requested, "is_rounded": is_rounded, "label": label,
                "device_free_bytes": device_free, "in_use_bytes": c.in_use_bytes,
                "reserved_bytes": c.reserved_bytes, "peak_reserved_bytes": c.peak_reserved_bytes,
                "unattributed_reserved_bytes": c.unattributed_reserved_bytes,
                "limit_bytes": c.limit_bytes, "allocations": c.allocations,
                "allocated_bytes": self.allocated_bytes, "plan_cache_bytes": c.plan_cache_bytes,
                "survey": survey(self) if affordable else None,
            }
            others = [other for other in self.contexts if other["stack"] != stack]
            self.contexts = others[1 - MAX_CONTEXTS:] + [context]
            return context
        finally:
            if collecting:
                PyGC_Enable()

    cpdef void sample(self, int64_t now, int64_t in_use, int64_t reserved) noexcept nogil:
        """Takes a library's own totals. What blocks and segments don't explain is unattributed."""
        self.catch_up()
        cdef Counters* counters = &self.counts
        if in_use == counters.in_use_bytes and reserved == counters.reserved_bytes:
            return
        cdef Record* record = self.history.add(SAMPLE, now, self.number)
        record.size, record.address = in_use, in_use - counters.in_use_bytes
        record.amount, record.stream = reserved, reserved - counters.reserved_bytes
        self.pass_on(record)
        cdef int64_t before = max(counters.unattributed_bytes, 0)
        counters.unattributed_bytes += in_use - counters.in_use_bytes
        counters.unattributed_reserved_bytes += reserved - counters.reserved_bytes
        counters.in_use_bytes, counters.reserved_bytes = in_use, reserved
        cdef int64_t after = max(counters.unattributed_bytes, 0)
        counters.unseen_bytes += max(after - before, 0)
        counters.most_unattributed_bytes = max(counters.most_unattributed_bytes, after)
        counters.earlier_unattributed_bytes = min(counters.earlier_unattributed_bytes, after)
        self.changed(now, False)

    cpdef void forget(self, int64_t now) noexcept nogil:
        """Stops vouching for where the segments and their free spans are. The totals stand."""
        self.catch_up()
        cdef Counters* counters = &self.counts
        cdef int64_t size = counters.reserved_bytes - counters.unattributed_reserved_bytes
        if size == 0:
            return
        self.spans.clear()
        self.layout += 1
        self.unplaced_bytes = counters.in_use_bytes - counters.unattributed_bytes
        self.unplaced_bytes += counters.pending_bytes
        counters.unattributed_reserved_bytes += size
        cdef Record* record = self.history.add(GAP, now, self.number)
        record.size = size
        self.pass_on(record)

    cdef StackRow* charge(self, uint32_t stack, int sign, int64_t size) noexcept nogil:
        cdef StackRow* row = <StackRow*>self.stacks.insert(<int64_t>stack + 1)
        if row == NULL:
            self.counts.lost_events += 1
            return NULL
        # A row that has not changed since the last peak still holds what it held then. So it
        # saves that at its first change, and a new peak need not visit any row.
        if row.peak != self.peak:
            row.at_peak_bytes, row.peak = row.in_use_bytes, self.peak
        row.blocks += sign
        row.in_use_bytes += sign * size
        row.low_bytes = min(row.low_bytes, row.in_use_bytes)
        return row

    cdef void changed(self, int64_t now, bint failed) noexcept nogil:
        cdef Counters* counters = &self.counts
        # When the peak comes round again with more of its blocks in sight, it is taken anew.
        if counters.in_use_bytes > counters.peak_in_use_bytes or (
            counters.in_use_bytes == counters.peak_in_use_bytes
            and 0 <= counters.unattributed_bytes < counters.unattributed_at_peak_bytes
        ):
            counters.peak_in_use_bytes = counters.in_use_bytes
            counters.unattributed_at_peak_bytes = counters.unattributed_bytes
            self.peak += 1
        counters.peak_requested_bytes = max(counters.peak_requested_bytes, counters.requested_bytes)
        counters.peak_reserved_bytes = max(counters.peak_reserved_bytes, counters.reserved_bytes)
        if self.counted_step_ns != self.step_start_ns and now >= self.step_start_ns:
            self.counted_step_ns, self.step_peak = self.step_start_ns, self.last_in_use
        self.step_peak = max(self.step_peak, counters.in_use_bytes)
        counters.changed_ns, self.last_in_use = now, counters.in_use_bytes
        self.timeline.add(now, counters.in_use_bytes, counters.reserved_bytes, failed)
        see_level(self.metric_counts, now, counters.in_use_bytes, counters.reserved_bytes)

    def begin_step(self, int64_t now):
        """It goes by the events' times, so the queue need not be drained for it."""
        self.step_start_ns = now

    @property
    def step_peak_bytes(self):
        """The most in use since `begin_step`, or else in the window."""
        drain()
        return self.step_peak if self.counted_step_ns == self.step_start_ns else self.last_in_use

    def tell_driver_calls(self, int64_t reserves, int64_t releases):
        """By a library's own count, which stands from now on."""
        self.metric_counts.reserves, self.metric_counts.releases = reserves, releases
        self.metric_counts.is_told = True
        if self.copy is not None:
            self.copy.tell_driver_calls(reserves, releases)

    @property
    def has_labels(self):
        return self.labels.count > 0

    @property
    def counters(self):
        drain()
        return self.counts

    def take_floors(self, PoolLedger other not None):
        """Replaces the floors with those of a ledger that has had the same events."""
        self.stack_lows.restore(other.stack_lows.dump())

    def empty_like(self, History history not None):
        return PoolLedger(
            history, has_segments=self.has_segments, keyed=self.buckets.keys is not None,
            number=self.number,
        )

    def begin_window(self, int64_t now):
        """Starts the peaks, counts and timeline again, from the blocks now live."""
        drain()
        cdef Counters* c = &self.counts
        c.allocations = c.frees = c.hits = c.misses = c.flushes = c.failures = c.unseen_bytes = 0
        c.retries = c.gaps = c.failure_ns = c.releasing_ns = 0
        c.forced_flushes = c.forced_bytes = c.forced_ns = c.forced_stack = c.refilling_ns = 0
        self.contexts, self.allocated_bytes = [], 0
        self.step_start_ns = self.counted_step_ns = self.step_peak = 0
        self.stack_lows.begin_window()
        c.peak_requested_bytes = c.peak_in_use_bytes = c.peak_reserved_bytes = -1
        c.earlier_bytes = c.in_use_bytes - c.unattributed_bytes
        c.earlier_unattributed_bytes = c.most_unattributed_bytes = max(c.unattributed_bytes, 0)
        self.window_serial = self.serial
        self.buckets.begin_window()
        cdef Py_ssize_t cursor = 0
        cdef StackRow* row = <StackRow*>self.stacks.next(&cursor)
        while row != NULL:
            row.allocations = row.allocated_bytes = 0
            row = <StackRow*>self.stacks.next(&cursor)
        self.timeline.clear()
        self.metric_counts.begin_window()
        self.changed(now, False)

    cdef tuple read(self, frozenset parts, list surveys):
        """Plain data for readings.PoolReading, once the survey that it may add is finished."""
        if "evidence" in parts:
            surveys.append(Survey(self))
        return (
            self.counts,
            releasable_and_private(self.spans),
            self.buckets.read_classes(self.spans),
            self.buckets.read_keys() if "buckets" in parts else None,
            (self.read_stacks(), read_labels(self)) if "stacks" in parts else ((), ()),
            self.timeline.read() if "timeline" in parts else b"",
            self.read_layout() if "layout" in parts else ((), ()),
            (
                [dict(context) for context in self.contexts],
                (<Survey>surveys[-1]).result,
                self.stack_lows.dump(),
                layers_of_stacks(self),
            ) if "evidence" in parts else None,
            self.read_metric_counts() if "metric_counts" in parts else None,
        )

    cdef tuple read_metric_counts(self):
        cdef bint in_sight = not (self.counts.unattributed_reserved_bytes or self.unplaced_bytes)
        cache = stranded_and_largest(self.spans) if in_sight else (None, None)
        return self.metric_counts.read() + cache + (bytes_by_role(self),)

    cdef list read_stacks(self):
        cdef Py_ssize_t cursor = 0
        cdef StackRow* row = <StackRow*>self.stacks.next(&cursor)
        cdef int64_t at_peak
        rows = []
        while row != NULL:
            at_peak = row.at_peak_bytes if row.peak == self.peak else row.in_use_bytes
            if row.blocks or row.allocations or at_peak:
                rows.append((
                    row.key - 1, row.blocks, row.in_use_bytes, at_peak,
                    row.allocations, row.allocated_bytes,
                ))
            row = <StackRow*>self.stacks.next(&cursor)
        return rows

    cdef tuple read_layout(self):
        cdef Py_ssize_t cursor = 0
        cdef BlockRow* block = <BlockRow*>self.blocks.next(&cursor)
        cdef Segment* segment = self.spans.next_segment(0)
        segments, blocks = [], []
        while segment != NULL:
            segments.append((segment.address, segment.size, segment.stream))
            segment = self.spans.next_segment(segment.address)
        while block != NULL:
            blocks.append((
                block.address, block.size, block.requested, block.stream, block.time_ns,
                block.stack, block.pending, block.label,
            ))
            block = <BlockRow*>self.blocks.next(&cursor)
        return segments, blocks


def read_together(list ledgers, frozenset parts):
    """Reads ledgers at one instant. A collection in between could run finalisers that free."""
    cdef list surveys = []
    drain_for_a_reader()
    cdef bint collecting = PyGC_Disable()
    try:
        readings = [
            (<PoolLedger>one).read(parts, surveys) if type(one) is PoolLedger else one.read(parts)
            for one in ledgers
        ]
    finally:
        if collecting:
            PyGC_Enable()
    run_scans(surveys)
    for scan in surveys:
        (<Survey>scan).finish()
    return readings


def scratch_ledger():
    """One that is no pool's, and keeps no events."""
    return PoolLedger(History(0, live=False), has_segments=True, number=1)
