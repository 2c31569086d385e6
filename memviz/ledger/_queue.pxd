from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

cdef enum:
    # The kind of a queued record that is a library's own, and goes to a Translator.
    RAW = 0

cdef struct Queued:
    Record record
    PyObject* target

ctypedef void (*BatchHook)(Queued* events, Py_ssize_t count) noexcept nogil


cdef class Translator:
    cdef void take(self, const Record* record, const Record* following) noexcept nogil


cdef uint32_t thread_id() noexcept nogil
cdef bint enqueue(PyObject* target, Record* record) noexcept nogil
cdef void before_each_batch(BatchHook hook) noexcept
cdef void translate_at_once(Translator translator, Record* records, Py_ssize_t count) noexcept
cdef void hand_over() noexcept
cdef void submit(PyObject* target, Record* record) noexcept
cdef void drain() noexcept nogil
