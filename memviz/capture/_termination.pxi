"""Python's way into termination.c."""

from libc.signal cimport SIG_DFL, SIGTERM, sighandler_t
from libc.stdlib cimport calloc


cdef extern from * nogil:
    """
    void memviz_own_sigterm(void);
    void memviz_chain_sigterm(void);
    int memviz_is_ending(void);
    double memviz_signal_time(void);
    int memviz_main_thread_has_begun(void);
    void memviz_die_by_sigterm(void);
    void memviz_note_that_the_end_has_begun(void);
    void memviz_set_stand_in(char** strings);
    int memviz_wait_for_sigterm(void);
    """
    sighandler_t PyOS_getsig(int number)
    void memviz_own_sigterm()
    void memviz_chain_sigterm()
    bint memviz_is_ending()
    double memviz_signal_time()
    bint memviz_main_thread_has_begun()
    void memviz_die_by_sigterm()
    void memviz_note_that_the_end_has_begun()
    void memviz_set_stand_in(char** strings)
    bint memviz_wait_for_sigterm()

# None is freed, since a thread with no GIL may be reading it. A process has only a few.
cdef list stand_ins = []


def has_sigterm_handler():
    """Also one that C code has set, which Python does not know of."""
    return <size_t>PyOS_getsig(SIGTERM) != <size_t>SIG_DFL


def own_sigterm():
    memviz_own_sigterm()


def is_ending_by_sigterm():
    return memviz_is_ending()


def sigterm_time():
    """On the clock of `time.monotonic()`."""
    return memviz_signal_time()


def main_thread_has_begun():
    with nogil:
        has_begun = memviz_main_thread_has_begun()
    return has_begun


def chain_sigterm():
    memviz_chain_sigterm()


def die_by_sigterm():
    memviz_die_by_sigterm()


def note_that_the_end_has_begun():
    memviz_note_that_the_end_has_begun()


def wait_for_sigterm():
    with nogil:
        has_come = memviz_wait_for_sigterm()
    return has_come


def set_stand_in(arguments, environment):
    cdef list strings = [*arguments, None, *environment, None]
    cdef char** pointers = <char**>calloc(len(strings), sizeof(char*))
    if pointers == NULL:
        raise MemoryError
    stand_ins.append(strings)
    for index in range(len(strings)):
        if strings[index] is not None:
            pointers[index] = strings[index]
    memviz_set_stand_in(pointers)
