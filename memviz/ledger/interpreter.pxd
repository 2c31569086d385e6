from libc.stdint cimport int64_t


cdef extern from "interpreter.h":
    int64_t now_ns "memviz_now_ns" () noexcept nogil
    bint has_gil "memviz_has_gil" () noexcept nogil
    bint is_finalizing "memviz_is_finalizing" () noexcept nogil
    bint PyGC_Disable() noexcept
    bint PyGC_Enable() noexcept
