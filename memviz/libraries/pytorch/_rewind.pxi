"""One device of a PyTorch snapshot, taken back from its final segments to its trace's start."""

cimport cython
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport calloc, free

from memviz.ledger._native cimport EXPANDABLE, ROLE_BITS, Segment, HashTable, is_range

from memviz.ledger._native import scratch_ledger

from operator import index as index_of

cdef enum:
    MAX_PRIVATE_POOLS = 65536
    MAX_ANNOTATIONS = 4096

cdef dict ACTIONS = {
    "alloc": ALLOC,
    "free_requested": FREE_REQUESTED,
    "free_completed": FREE_COMPLETED,
    "segment_alloc": SEGMENT_ALLOC,
    "segment_map": SEGMENT_ALLOC,
    "segment_free": SEGMENT_FREE,
    "segment_unmap": SEGMENT_FREE,
    "oom": OOM,
    "annotate": ANNOTATE,
}


cdef inline dict as_dict(item):
    if type(item) is dict:
        return item
    if not isinstance(item, dict):
        raise TypeError(f"expected a dict, but found a {type(item).__name__}")
    return dict(item)


cdef inline int64_t stream_of(dict item) except? -1:
    return <int64_t>PyLong_AsUnsignedLongLongMask(item.get("stream", 0))


@cython.final
cdef class TraceDevice:
    """Give it the segments, then the trace, then call `rewind()`.

    The steps from `first` to `end` then lead from `layout` and `blocks` to the final state. With
    PyTorch's `skip_actions`, a trace `lacks_ends` (frees and releases) or `lacks_starts`. What
    has no end is taken to be brief, and what has no start to have been there all along.
    """

    def __cinit__(
        self, StackNumbers stacks not None, dict private_pools not None, dict annotations=None
    ):
        """Each private pool and each annotation that is met gets a number in its dict."""
        self.annotations = {} if annotations is None else annotations
        self.stacks, self.private_pools = stacks, private_pools
        self.blocks = HashTable(sizeof(TraceBlock))
        self.layout = scratch_ledger()
        self.knows_requested, self.pending_at_end = True, []

    def __dealloc__(self):
        free(self.steps)

    def __len__(self):
        return self.end - self.first

    def add_segment(self, segment):
        cdef int64_t address = segment["address"], total = segment["total_size"], size
        cdef int64_t end = address + total, stream = stream_of(as_dict(segment))
        if not is_range(address, total) or total == 0:
            raise ValueError("a segment's address or size is out of range")
        if self.layout.spans.overlaps(address, total):
            raise ValueError(f"two segments overlap at {address:#x}")
        tag = self.tag_of(segment.get("segment_pool_id"), bool(segment.get("is_expandable")))
        self.layout.reserve(0, address, total, stream, 0, tag)
        for item in segment["blocks"]:
            block = as_dict(item)
            # Before PyTorch 2.1, blocks follow each other and have no address.
            start, size = block.get("address", address), block["size"]
            if not (address <= start and 0 < size <= end - start):
                raise ValueError("a block overlaps another, or is outside its segment")
            self.add_block(block, start, size, stream)
            address = start + size

    cdef int64_t tag_of(self, pool_id, bint expandable) except -1:
        key = (0, 0) if pool_id is None else (index_of(pool_id[0]), index_of(pool_id[1]))
        if key == (0, 0):
            return expandable
        if key not in self.private_pools and len(self.private_pools) < MAX_PRIVATE_POOLS:
            self.private_pools[key] = len(self.private_pools) + 1
        return self.private_pools.get(key, MAX_PRIVATE_POOLS + 1) << 1 | expandable

    cdef add_block(self, dict block, int64_t address, int64_t size, int64_t stream):
        state = block["state"]
        if state == "inactive":
            return
        if state not in ("active_allocated", "active_pending_free", "active_awaiting_free"):
            raise ValueError("a block has an unknown state")
        cdef dict latest = as_dict(block["history"][0]) if block.get("history") else {}
        requested = block.get("requested_size", latest.get("real_size"))
        if requested is None:
            requested, self.knows_requested = size, False
        if not 0 <= requested <= size:
            raise ValueError("a block is smaller than its request")
        stack = self.stacks.number(block.get("frames", latest.get("frames")))
        self.hold(address)[0] = TraceBlock(
            address, requested, stream, size, stack, state != "active_allocated"
        )
        if state != "active_allocated":
            self.pending_at_end.append(address)

    cdef TraceBlock* hold(self, int64_t address) except NULL:
        cdef TraceBlock* block = <TraceBlock*>self.blocks.insert(address)
        if block == NULL:
            raise MemoryError
        return block

    def add_trace(self, entries, progress=None):
        cdef Py_ssize_t index, count = len(entries)
        self.steps = <TraceStep*>calloc(count + 1, sizeof(TraceStep))
        if self.steps == NULL:
            raise MemoryError
        for index in range(count):
            if index % 65536 == 0 and progress is not None:
                progress.update("reading the trace", index, count)
            self.read_step(as_dict(entries[index]), self.steps + self.end)
            self.end += self.steps[self.end].action != IGNORED

    cdef uint32_t label_in(self, dict entry) except? 0:
        """The program's own name for a block stands for its layer. It has no role."""
        name = entry.get("user_metadata")
        if not (name and isinstance(name, str)):
            return 0
        if len(self.annotations) < MAX_ANNOTATIONS:
            self.annotations.setdefault(name, len(self.annotations) + 1)
        return self.annotations.get(name, 0) << ROLE_BITS

    cdef read_step(self, dict entry, TraceStep* step):
        name = entry["action"]
        if not isinstance(name, str):
            raise TypeError("an action must be text")
        step.action = ACTIONS.get(name, IGNORED)
        if step.action == IGNORED:
            return
        if step.action == ANNOTATE or step.action == ALLOC:
            step.label = self.label_in(entry)
        step.size, step.stream = min(entry["size"], INT64_MAX), stream_of(entry)
        step.stack = self.stacks.number(entry.get("frames"))
        if step.action == OOM:
            step.extra = entry.get("device_free", -1)
        else:
            step.address = entry["addr"]
            if not is_range(step.address, step.size):
                raise ValueError("an event's address or size is out of range")
            if step.action == SEGMENT_ALLOC or step.action == SEGMENT_FREE:
                # An entry names its pool since PyTorch 2.12.
                step.extra = self.tag_of(entry.get("pool_id"), name.endswith("map"))
        self.has_allocations |= step.action == ALLOC or step.action == OOM
        self.has_free_requests |= step.action == FREE_REQUESTED
        # Times came in PyTorch 2.2. They are from a clock for each core, so may step back a little.
        cdef int64_t time_us = entry.get("time_us", 0)
        if 0 < time_us < INT64_MAX // 1000:
            self.last_ns = max(self.last_ns, time_us * 1000)
            self.first_ns = self.first_ns or self.last_ns
        step.time_ns = self.last_ns

    def rewind(self):
        cdef TraceStep* step
        self.first = self.end
        while self.first:
            step = self.steps + self.first - 1
            if step.action == SEGMENT_ALLOC or step.action == SEGMENT_FREE:
                self.lacks_ends |= step.action == SEGMENT_ALLOC and not self.has_allocations
                self.undo_segment(step)
            elif step.action != OOM and step.action != ANNOTATE and not self.undo_block(step):
                self.lacks_starts = True
                return
            self.first -= 1

    cdef bint undo_block(self, TraceStep* step) except -1:
        """False if a later block at its address was never allocated: nothing before is sure."""
        cdef TraceBlock* block = <TraceBlock*>self.blocks.find(step.address)
        if step.action == ALLOC:
            if block == NULL:
                step.action, self.lacks_ends = ALLOC_UNENDED, True
                return True
            if block.size:
                step.extra, step.size = block.size, block.requested
                step.stack = step.stack or block.stack
            else:
                self.saw_same_stack |= block.stack == step.stack
                self.saw_other_stack |= block.stack != step.stack
            self.blocks.remove(block)
        elif block == NULL:
            # Where only one of the two kinds of free was recorded, it stands for both.
            pending = step.action == FREE_COMPLETED and self.has_free_requests
            self.lacks_ends |= step.action == FREE_REQUESTED
            step.action = FREE_COMPLETED
            self.hold(step.address)[0] = TraceBlock(
                step.address, step.size, step.stream, 0, step.stack, pending
            )
        elif step.action == FREE_REQUESTED and block.pending:
            block.pending = False
        else:
            return False
        return True

    cdef void undo_segment(self, TraceStep* step) noexcept:
        cdef Segment* segment = self.layout.spans.segment_at(step.address)
        cdef bint possible = step.size > 0
        if step.action == SEGMENT_FREE:
            possible &= not self.layout.spans.overlaps(step.address, step.size)
        else:
            possible &= segment != NULL and (
                step.address + step.size <= segment.address + segment.size
                if (segment.tag | step.extra) & EXPANDABLE
                else step.address == segment.address and step.size == segment.size
            )
        if not possible:
            self.lacks_starts |= step.action == SEGMENT_FREE
            self.lacks_ends |= step.action == SEGMENT_ALLOC
            step.action = IGNORED
        elif step.action == SEGMENT_FREE:
            self.layout.reserve(0, step.address, step.size, step.stream, 0, step.extra)
        else:
            step.extra = max(step.extra, segment.tag) | (step.extra | segment.tag) & EXPANDABLE
            self.layout.release(0, step.address, step.size)
