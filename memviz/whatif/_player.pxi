"""Makes recorded requests of an allocator."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport calloc, free

from memviz.allocators._native cimport Block, Cache, Engine, Shard
from memviz.ledger._native cimport ASKED
from memviz.devices._native cimport Addresses

cdef struct ReplayedBlock:
    int64_t address, size, stream


@cython.final
cdef class Player:
    """With `blocks`, it calls the allocator as a program would. Without, it goes straight to a
    built-in pool's policy, and no ledger hears of the blocks.

    An allocator that knows nothing of private pools gets each as streams of its own.
    """

    cdef Steps steps
    cdef Engine engine
    cdef Shard shard
    cdef Cache cache
    cdef Addresses device
    cdef ReplayedBlock* held
    cdef list blocks
    cdef set pending
    cdef bint has_private_pools, follows_addresses
    cdef readonly Py_ssize_t position
    cdef readonly object refused_at
    cdef readonly int64_t asked_flushes, attempts_met

    def __cinit__(
        self, Steps steps not None, Engine engine not None, Addresses device not None, *,
        bint blocks, bint follows_addresses,
    ):
        self.steps, self.engine, self.device, self.pending = steps, engine, device, set()
        self.shard = engine._shards[0]
        self.cache, self.follows_addresses = self.shard.cache, follows_addresses
        self.has_private_pools = hasattr(self.cache, "end_pool")
        self.blocks = [None] * steps.slots if blocks else None
        self.held = <ReplayedBlock*>calloc(steps.slots + 1, sizeof(ReplayedBlock))
        if self.held == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.held)

    def set_time(self, int64_t time_ns):
        self.shard.replayed_ns = max(self.shard.replayed_ns, time_ns, 1)

    def stream_in(self, int64_t stream, uint32_t pool):
        """Selects a private pool, and gives the stream to ask for."""
        return self.select(stream, pool)

    cdef inline int64_t select(self, int64_t stream, uint32_t pool) noexcept:
        if not self.has_private_pools:
            return stream ^ <int64_t>(pool & 0x3FFFF) << 44
        self.cache.private_pool = pool
        return stream

    def load(self, block, uint32_t pool, int64_t address):
        """Allocates a block that was live at the start, at this address unless that is 0."""
        cdef Step step = Step(
            0, block.requested_bytes, 0, block.stream, block.slot, block.stack, pool, ALLOCATE, 0
        )
        if address and self.cache is not None:
            step.address, self.cache.recorded_bytes = address, block.size_bytes
        try:
            self.allocate(&step)
        finally:
            if self.cache is not None:
                self.cache.recorded_bytes = 0
        if block.pending:
            self.defer(block.slot)

    def play(self, Py_ssize_t most, int64_t until_ns):
        """Plays so many steps at most, and gives whether it stopped at one as late as `until_ns`.

        Raises the allocator's MemoryError, with `position` at the request that it refused.
        If that is one that ended the recorded work too, it is `refused_at`, and play goes on.
        """
        cdef Py_ssize_t end = min(self.position + most, self.steps.count)
        cdef Step* step
        while self.position < end:
            step = self.steps.steps + self.position
            if step.time_ns >= until_ns:
                return True
            self.shard.replayed_ns = max(self.shard.replayed_ns, step.time_ns)
            if step.action == ALLOCATE:
                self.allocate(step)
            elif step.action == FREE:
                if step.code:
                    self.pending.discard(step.slot)
                self.give_back(step.slot)
            elif step.action == RESERVED and self.follows_addresses and not step.code:
                self.device._aim(step.address, step.nbytes, step.stream)
            elif step.action == DEFER:
                self.defer(step.slot)
            elif step.action == ATTEMPT:
                self.attempt(step[0])
            elif step.action == FLUSH:
                self.flush(step.stack)
            elif step.action == END_POOL and self.has_private_pools:
                self.cache.end_pool(step.pool)
            self.position += 1
        return False

    cdef int allocate(self, Step* step) except -1:
        cdef ReplayedBlock* held = self.held + step.slot
        cdef Block block
        if step.nbytes == 0:
            return 0
        self.shard.replayed_stack, held.stream = step.stack, self.select(step.stream, step.pool)
        if self.cache is not None:
            self.cache.recorded_address = step.address
        if self.blocks is not None:
            block = self.engine.allocate(step.nbytes, held.stream)
            if step.slot < self.steps.slots:
                self.blocks[step.slot] = block
            else:
                self.engine.free(block)
                return 0
            held.address = block.address
        elif self.cache is None:
            held.address = self.shard.reserve(step.nbytes, held.stream, step.stack)
        else:
            held.size = self.cache.rounded(step.nbytes)
            held.address = self.cache.take(&held.size, held.stream)
            if held.address == 0:
                held.address, held.size = self.engine.take(step.nbytes, held.stream, None)
        self.device.aims[0].is_now = self.device.aims[1].is_now = False
        return 0

    cdef int give_back(self, uint32_t slot) except -1:
        cdef ReplayedBlock* held = self.held + slot
        if held.address == 0:
            return 0
        if self.blocks is not None:
            self.engine.free(self.blocks[slot])
            self.blocks[slot] = None
        elif self.cache is None:
            self.shard.release(held.address)
        else:
            self.cache.put(held.address, held.size, held.stream)
        held.address = 0
        return 0

    cdef int defer(self, uint32_t slot) except -1:
        if self.held[slot].address:
            self.pending.add(slot)
            self.shard.ledger.defer(self.shard.replayed_ns, self.held[slot].address)
        return 0

    def wait_for_streams(self):
        while self.pending:
            self.give_back(self.pending.pop())

    cdef int attempt(self, Step step) except -1:
        """What the program would have done with the block is not known, so it goes at once."""
        if not step.code and self.device.capacity_bytes >= MOST_BYTES:
            return 0  # with no capacity, even a probe for more than any device has would be met
        step.slot, step.address = self.steps.slots, 0
        try:
            self.allocate(&step)
        except MemoryError:
            if step.code:
                self.refused_at = self.position
            return 0
        self.attempts_met += 1
        return self.give_back(step.slot)

    cdef int flush(self, uint32_t stack) except -1:
        cdef int64_t flushes = self.shard.ledger.counts.flushes
        self.shard.replayed_stack = stack
        engine = <object>self.engine
        engine._exclusively(engine._flush, ASKED)
        self.asked_flushes += self.shard.ledger.counts.flushes - flushes
        return 0
