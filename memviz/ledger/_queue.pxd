from cpython.object cimport PyObject


cdef bint enqueue(PyObject* ledger, Record* record) noexcept nogil
cdef void hand_over() noexcept
cdef void drain() noexcept nogil
