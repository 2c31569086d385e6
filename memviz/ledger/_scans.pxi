"""Passes over all of a ledger's blocks, which are too long to keep the GIL for.

A reader borrows the live ledgers for them, much as the worker does. Meanwhile the job's events
wait in the queue, and only a `drain` waits for the reader.
"""

from cpython.object cimport PyObject

from memviz.ledger.processor cimport add_fork_handlers


cdef extern from * nogil:
    """
    static pthread_mutex_t memviz_scanning = PTHREAD_MUTEX_INITIALIZER;
    static void memviz_begin_scans(void) { pthread_mutex_lock(&memviz_scanning); }
    static void memviz_end_scans(void) { pthread_mutex_unlock(&memviz_scanning); }
    static int memviz_try_scans(void) { return pthread_mutex_trylock(&memviz_scanning) == 0; }
    """
    void begin_scans "memviz_begin_scans"() noexcept
    void end_scans "memviz_end_scans"() noexcept
    bint try_scans "memviz_try_scans"()
    PyObject** PySequence_Fast_ITEMS(PyObject* sequence)

# Taking the GIL back can cost more than a pass over fewer blocks does.
cdef enum:
    MANY_BLOCKS = 8192

cdef bint is_borrowed = False


cdef bytes joined(list rows):
    """`b"".join` lets go of the GIL for a megabyte or more, and the ledgers could then change."""
    cdef bytearray table = bytearray()
    for row in rows:
        table += row
    return bytes(table)


cdef class Scan:
    cdef void run(self) noexcept nogil:
        """Reads the ledger, and writes only to what is the scan's own."""


cdef void run_scans(list scans) noexcept:
    """The caller has drained the queue, and run no Python code since. Other threads may have run
    by the time that this returns."""
    global is_borrowed
    cdef PyObject** items = PySequence_Fast_ITEMS(<PyObject*>scans)
    cdef Py_ssize_t index, count = len(scans), blocks = 0
    cdef bint may_borrow = True
    for index in range(count):
        blocks += (<Scan>items[index]).ledger.blocks.count
        may_borrow &= (<Scan>items[index]).ledger.is_watched  # others' readers need not drain
    if not (may_borrow and blocks > MANY_BLOCKS):
        for index in range(count):
            (<Scan>items[index]).run()
        return
    begin_scans()
    is_borrowed = True
    with nogil:
        for index in range(count):
            (<Scan>items[index]).run()
        end_scans()


cdef bint is_given_back(bint wait) noexcept nogil:
    """Whether no reader has the ledgers. The caller holds the GIL."""
    global is_borrowed
    if is_borrowed and wait:
        begin_scans()
    elif not (is_borrowed and try_scans()):
        return not is_borrowed
    end_scans()
    is_borrowed = False
    return True


cdef void drain_for_a_reader() noexcept:
    """It lets the job run while it waits for another reader."""
    while not is_given_back(False):
        with nogil:
            begin_scans()
            end_scans()
    drain()


add_fork_handlers(begin_scans, end_scans, end_scans)
