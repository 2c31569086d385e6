from libc.stdint cimport int64_t, uint32_t


cdef class Engine:
    cdef readonly tuple _shards
    cdef public bint _closed, _frees_directly
    cdef public object _current_device
    cdef Gate gate
    cdef list put_off, waiting, captured
    cdef bint built_in, only_caches
    cdef uint32_t stack

    cpdef Block allocate(self, nbytes, stream=*, device=*)
    cpdef free(self, block, bint direct=*)
    cpdef take(self, nbytes, stream, device)
    cpdef give_back(self, Block block)
    cpdef drop_cache(self)
    cpdef Shard _shard(self, device)
    cpdef int64_t _flush(self, int cause) except -1
    cdef Block new_block(self, Shard shard, int64_t nbytes)
    cdef Block block_over(self, int64_t address, int64_t nbytes)
    cdef bint from_cache(self, Block block, uint32_t stack) noexcept
    cdef int place(self, Block block, uint32_t stack) except -1
    cdef int ask_policy(self, Block block, uint32_t stack) except -1
    cdef void hand_out(self, Block block, uint32_t stack, bint hit) noexcept
    cdef refuse(self, Shard shard, nbytes, int64_t stream, uint32_t stack, reason)
    cdef int check_free(self, block) except -1
    cdef int submit(self, Block block) except -1
    cdef int return_block(self, Block block) except -1
    cdef int return_waiting(self) except -1
    cdef int release_forgotten(self) except -1
    cdef int leave(self) except -1
