/* What memviz asks of the interpreter, under one name for every Python version. */
#ifndef MEMVIZ_INTERPRETER_H
#define MEMVIZ_INTERPRETER_H

#include <Python.h>
#include <stdint.h>
#include <time.h>

#ifdef Py_GIL_DISABLED
#error "memviz relies on the GIL to keep its ledger exact: use a Python build that has one"
#endif

/* The clock of time.monotonic_ns(). */
static inline int64_t memviz_now_ns(void) {
#if defined(__linux__)
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
#elif PY_VERSION_HEX >= 0x030D0000
    PyTime_t now;
    PyTime_MonotonicRaw(&now);
    return now;
#else
    return _PyTime_GetMonotonicClock();
#endif
}

static inline int memviz_has_gil(void) {
#if PY_VERSION_HEX >= 0x030D0000
    return PyThreadState_GetUnchecked() != NULL;
#elif PY_VERSION_HEX >= 0x030C0000
    return _PyThreadState_UncheckedGet() != NULL;
#else
    PyThreadState *holder = _PyThreadState_UncheckedGet(); /* which may be another thread's */
    return holder != NULL && holder == PyGILState_GetThisThreadState();
#endif
}

static inline int memviz_is_finalizing(void) {
#if PY_VERSION_HEX >= 0x030D0000
    return Py_IsFinalizing();
#else
    return _Py_IsFinalizing();
#endif
}

#endif
