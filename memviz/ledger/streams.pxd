from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t

cdef enum:
    SHARED_STREAM = -1
    PER_THREAD_STREAM = 2


cdef inline int64_t cuda_stream_key(int64_t handle) noexcept:
    """CUDA's per-thread default stream has one handle, but is another stream on each thread."""
    return -<int64_t>PyThread_get_thread_ident() if handle == PER_THREAD_STREAM else handle
