cdef class Layer:
    cdef readonly object below
    cdef readonly bint active
