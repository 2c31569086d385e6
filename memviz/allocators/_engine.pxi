"""What every allocator does around its policy: checking, locking, counting and recording.

The policy (`take`, `give_back`, `drop_cache`) runs on one thread at a time. A free never waits
for that: it is counted at once, and queued for the thread that is inside. So a finaliser can
free at any moment.
"""

from libc.stdint cimport INT64_MAX, int64_t, uint32_t

from memviz.ledger._native cimport ALLOCATE, CLOSED, FREE, HIT, MISS
from memviz.capture._native cimport current_stack, tell_failures

from memviz.model.errors import InvalidFreeError, OutOfMemoryError
from memviz.model.units import MOST_BYTES, whole_number

cdef int64_t MAX_BYTES = MOST_BYTES

# A graph holds addresses and no references, so these allocators must not be collected.
cdef set serving_graphs = set()


cdef class Engine:
    def __cinit__(self):
        self.gate, self.waiting, self.captured, self.put_off = Gate(), [], [], []

    def _start(self, tuple shards):
        self._shards = shards
        self.built_in = all([
            getattr(type(self), hook) is getattr(Engine, hook) for hook in ("take", "give_back")
        ])
        self.only_caches = self.built_in and (<Shard>shards[0]).cache is not None

    cpdef Block allocate(self, nbytes, stream=None, device=None):
        """A block of at least `nbytes`, or `OutOfMemoryError`.

        `stream` is a CUDA stream or an integer, by default CuPy's current one. `device` picks
        one of the allocator's devices, by object, name or CUDA index.
        """
        if type(nbytes) is not int or nbytes < 0:
            nbytes = whole_number("nbytes", nbytes)
        if self._shards is None:
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")
        if self._closed:
            raise RuntimeError(f"Allocator {self.name!r} is closed, and takes no new requests.")
        if not nbytes:
            return self.new_block(self._shards[0] if device is None else self._shard(device), 0)

        cdef Shard shard = self._shard(device)
        cdef bint capturing = False
        cdef int64_t key = shard.stream_key(stream, &capturing)
        cdef uint32_t stack = shard.stack()
        if nbytes > MAX_BYTES:
            raise self.refuse(shard, nbytes, key, stack, "no device is that large")
        cdef Block block = self.new_block(shard, nbytes)
        block.stream, block.captured = key, capturing
        if self.gate.is_free() and self.from_cache(block, stack):
            return block
        try:
            self.place(block, stack)
            return block
        except MemoryError as error:
            reason = str(error) or "there is no memory left"
        raise self.refuse(shard, nbytes, key, stack, reason)

    cdef Block new_block(self, Shard shard, int64_t nbytes):
        cdef Block block = Block.__new__(Block)
        block.allocator, block.shard, block.nbytes, block.live = self, shard, nbytes, True
        return block

    cdef bint from_cache(self, Block block, uint32_t stack) noexcept:
        if not self.only_caches:
            return False
        block.size_bytes = block.shard.cache.rounded(block.nbytes)
        block.address = block.shard.cache.take(&block.size_bytes, block.stream)
        if block.address:
            self.hand_out(block, stack, True)
        return block.address != 0

    cdef int place(self, Block block, uint32_t stack) except -1:
        # A thread that is inside a policy, as a finaliser may be, could deadlock by waiting. If
        # it can't go in at once and the cache has nothing, it gets a segment of its own.
        if not self.gate.enter(not inside_a_gate()):
            if not self.from_cache(block, stack):
                block.size_bytes, block.direct = block.nbytes, True
                block.address = block.shard.reserve(block.nbytes, block.stream, stack)
                self.hand_out(block, stack, False)
            return 0
        try:
            self.return_waiting()
            try:
                return self.ask_policy(block, stack)
            except MemoryError:
                if not self.waiting:
                    raise
            self.return_waiting()
            return self.ask_policy(block, stack)
        finally:
            self.leave()

    cdef int ask_policy(self, Block block, uint32_t stack) except -1:
        cdef Shard shard = block.shard
        cdef int64_t reserves = shard.reserves
        self.stack = stack
        answer = self.take(block.nbytes, block.stream, shard.device)
        try:
            block.address, block.size_bytes = answer
        except (TypeError, ValueError, OverflowError):
            raise TypeError(
                f"{type(self).__name__}.take() must return (address, size), not {answer!r}."
            ) from None
        if block.size_bytes < block.nbytes or not shard.is_cached(block.address, block.size_bytes):
            raise RuntimeError(
                f"{type(self).__name__}.take() answered a request for {block.nbytes:,} B with "
                f"{block.size_bytes:,} B at {block.address:#x}. That is too small, overlaps a "
                "live block, or is not inside one segment from reserve()."
            )
        self.hand_out(block, stack, shard.reserves == reserves)
        return 0

    cdef void hand_out(self, Block block, uint32_t stack, bint hit) noexcept:
        cdef Shard shard = block.shard
        shard.requested_bytes += block.nbytes
        shard.in_use_bytes += block.size_bytes
        shard.hits += hit
        shard.misses += not hit
        shard.record(ALLOCATE, block, stack, HIT if hit else MISS)

    cdef refuse(self, Shard shard, nbytes, int64_t stream, uint32_t stack, reason):
        free = self._device_free(shard)
        shard.ledger.failure(shard.now(), min(nbytes, INT64_MAX), stream, stack, free)
        tell_failures()
        return OutOfMemoryError(self._explain_failure(shard, nbytes, reason))

    cpdef free(self, block, bint direct=False):
        """Gives a block back, or raises `InvalidFreeError` and changes nothing.

        With `direct`, a `BucketPool` returns the block to the device and not to its cache.
        """
        self.check_free(block)
        cdef Block freed = block
        if direct and not self._frees_directly and freed.shard.cache is not None:
            raise ValueError(f"{type(self).__name__} can't free a block straight to the device.")
        if freed.nbytes == 0:
            freed.live = False
            return
        cdef bint capturing = freed.captured or freed.shard.is_capturing()
        self.check_free(block)  # other threads may have run
        freed.live = False
        freed.direct = freed.direct or (direct and self._frees_directly)
        if capturing:
            self.captured.append(freed)
            serving_graphs.add(self)
        else:
            self.submit(freed)

    cdef int check_free(self, block) except -1:
        if block is None:
            raise InvalidFreeError("Can't free None: pass a block that allocate() returned.")
        if type(block) is not Block:
            raise InvalidFreeError(f"Can't free {block!r}: it is not a block from {self.name!r}.")
        if (<Block>block).allocator is not self:
            raise InvalidFreeError(
                f"Can't free {block!r} to {self.name!r}: it belongs to "
                f"{(<Block>block).allocator.name!r}."
            )
        if not (<Block>block).live:
            raise InvalidFreeError(f"Can't free {block!r} to {self.name!r}: it was freed before.")
        return 0

    cdef int submit(self, Block block) except -1:
        cdef Shard shard = block.shard
        shard.requested_bytes -= block.nbytes
        shard.in_use_bytes -= block.size_bytes
        shard.record(FREE, block, 0, 0)
        if self.only_caches and not (block.direct or self._closed) and self.gate.is_free():
            shard.cache.put(block.address, block.size_bytes, block.stream)
        elif not self.gate.enter(False):
            self.waiting.append(block)
        else:
            try:
                self.return_block(block)
            finally:
                self.leave()
        return 0

    cdef int return_block(self, Block block) except -1:
        if block.direct:
            block.shard.release(block.address)
        else:
            self.give_back(block)
        if self._closed:
            self._flush(CLOSED)
        return 0

    cdef int return_waiting(self) except -1:
        while self.waiting:
            try:
                self.return_block(self.waiting.pop(0))
            except Exception:
                # The caller of that free has long returned, as with an error in __del__.
                write_unraisable()
        return 0

    cdef int leave(self) except -1:
        try:
            self.return_waiting()
            while self.put_off:
                function, arguments = self.put_off.pop(0)
                function(*arguments)
                self.return_waiting()
            return 0
        finally:
            self.gate.leave()

    def _exclusively(self, function, *arguments):
        """Calls a function with no other thread inside the policy, and no free outstanding.

        If the thread inside is waiting for this one, that thread calls it as it leaves, and the
        result is 0.
        """
        if self.gate.is_mine():
            return function(*arguments)
        if not self.gate.enter_unless_deadlocked():
            self.put_off.append((function, arguments))
            return 0
        try:
            self.return_waiting()
            return function(*arguments)
        finally:
            self.leave()

    def _take_back_waiting(self):
        """For a built-in policy that has waited for frees."""
        self.return_waiting()

    cpdef take(self, nbytes, stream, device):
        """Policy: finds room for a request, and returns (address, size).

        The range must lie in a segment from `reserve`. Raise `OutOfMemoryError` to refuse.
        """
        cdef Shard shard = self._shard(device)
        if shard.cache is None:
            return shard.reserve(nbytes, stream, self.stack), nbytes
        cdef int64_t size = shard.cache.rounded(nbytes)
        while not (address := shard.cache.take(&size, stream)):
            if size <= 0:  # from a damaged file: no segment would ever meet it
                raise ValueError(f"Can't replay a request for {nbytes:,} B.")
            self._miss(size, stream, shard)
        return address, size

    def _grow(self, Shard shard, int64_t size, int64_t stream):
        """Reserves a segment into the cache, in one step that Ctrl-C can't split."""
        shard.cache.add_segment(shard.reserve(size, stream, self.stack), size, stream)

    cpdef give_back(self, Block block):
        """Policy: takes a freed block, to cache it or to `release` its segment."""
        if block.shard.cache is None:
            block.shard.release(block.address)
        else:
            block.shard.cache.put(block.address, block.size_bytes, block.stream)

    cpdef drop_cache(self):
        """Policy: calls `release` for each segment that holds no live block."""
        cdef Shard shard
        for shard in self._shards:
            while shard.cache is not None and (address := shard.cache.pop_segment()):
                shard.release(address)

    def reserve(self, size, stream, device):
        """For a policy: gets a segment from the device, and returns its address."""
        size = whole_number("size", size, 1, 2 * MAX_BYTES)
        return self._shard(device).reserve(size, stream, self.stack)

    def release(self, address, device):
        """For a policy: gives a segment that holds no live block back to the device."""
        cdef Shard shard = self._shard(device)
        size = shard.segments.get(address)
        if size is None or not shard.is_cached(address, size):
            raise InvalidFreeError(
                f"Can't release {address:#x}: it is not the start of a wholly free segment."
            )
        shard.release(address)

    cpdef int64_t _flush(self, int cause) except -1:
        cdef Shard shard
        cdef int64_t released, total = 0
        before = [shard.reserved_bytes for shard in self._shards]
        self.drop_cache()
        if self._closed and not self.built_in:
            self.release_forgotten()
        for shard, reserved in zip(self._shards, before):
            released = reserved - shard.reserved_bytes
            if released > 0:
                self._count_flush(shard, released, cause)
                total += released
        return total

    def _count_flush(self, Shard shard, int64_t released, int cause):
        stack = shard.stack()
        shard.ledger.flush(shard.now(), released, cause, stack)

    cdef int release_forgotten(self) except -1:
        """A policy that Ctrl-C cut short may have lost track of a segment."""
        cdef Shard shard
        for shard in self._shards:
            shard.ledger.catch_up()
            if shard.ledger.spans.releasable_bytes and not self.waiting:
                for address, size in list(shard.segments.items()):
                    if not self.waiting and shard.is_cached(address, size):
                        shard.release(address)
        return 0

    cdef Block block_over(self, int64_t address, int64_t nbytes):
        """A block over memory that exists already."""
        cdef Block block = self.new_block(self._shards[0], nbytes)
        cdef uint32_t stack = current_stack()
        block.address, block.size_bytes = address, nbytes
        block.shard.add_segment(address, nbytes, 0, stack)
        self.hand_out(block, stack, False)
        return block

    def release_captured(self):
        """Frees the blocks kept for CUDA graphs. Call it once those graphs will not run again."""
        while self.captured:
            self.submit(self.captured.pop())
        serving_graphs.discard(self)

    cpdef Shard _shard(self, device):
        cdef Shard shard
        if device is None:
            if self._current_device is None:
                return self._shards[0]
            device = self._current_device()
        for shard in self._shards:
            if device is shard.device or (type(device) is int and 0 <= device == shard.cuda_index):
                return shard
        return self._look_up(device)


cdef void write_unraisable() noexcept:
    raise
