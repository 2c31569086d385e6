from libc.stdint cimport uint32_t

cpdef uint32_t current_stack() except? 0
