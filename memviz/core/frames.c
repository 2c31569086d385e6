/* A 64-bit fingerprint of the calling thread's Python stack.
 *
 * The public frame API creates an object for each frame, so on the Python versions whose layout
 * we know, we walk the interpreter's own frames.
 */
#include <patchlevel.h>
#define KNOWN_LAYOUT (PY_VERSION_HEX < 0x03100000)

#if KNOWN_LAYOUT
#define Py_BUILD_CORE_MODULE 1
#endif
#include <Python.h>
#include <stdint.h>

#if KNOWN_LAYOUT && PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif KNOWN_LAYOUT
#include <internal/pycore_frame.h>
#endif

#if PY_VERSION_HEX < 0x030C0000
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

static Py_ssize_t serial_slot = -1;
static uintptr_t last_serial = 0;

int memviz_frames_init(void) {
    serial_slot = PyUnstable_Eval_RequestCodeExtraIndex(NULL);
    return serial_slot >= 0;
}

/* So that no two sums of a serial and an address are likely to be the same. Never 0. */
static uint64_t scattered(uint64_t number) {
    number *= 0xBF58476D1CE4E5B9ULL;
    return (number ^ number >> 31) * 0x94D049BB133111EBULL;
}

/* A code object's address is used again after it dies, and a reference would keep it alive.
 * So each one is given a serial number, which dies with it. */
static inline uint64_t serial_of(PyCodeObject *code) {
    void *serial = NULL;
#if KNOWN_LAYOUT
    struct { Py_ssize_t size; void *slots[]; } *extra = code->co_extra;
    if (extra != NULL && serial_slot < extra->size) {
        serial = extra->slots[serial_slot];
    }
#else
    PyUnstable_Code_GetExtra((PyObject *)code, serial_slot, &serial);
#endif
    if (serial == NULL) {
        serial = (void *)scattered(++last_serial);
        if (PyUnstable_Code_SetExtra((PyObject *)code, serial_slot, serial) < 0) {
            PyErr_Clear();
        }
    }
    return (uintptr_t)serial;
}

/* `instruction` is its offset in the code, or its address. */
static inline uint64_t mix(uint64_t hash, PyCodeObject *code, uintptr_t instruction) {
    hash ^= serial_of(code) + instruction;
    hash *= 0x9E3779B97F4A7C15ULL;
    return hash << 32 | hash >> 32;
}

uint64_t memviz_stack_fingerprint(void) {
    uint64_t hash = 0x243F6A8885A308D3ULL;
    PyThreadState *thread = PyThreadState_Get();
#if KNOWN_LAYOUT
#if PY_VERSION_HEX >= 0x030D0000
    _PyInterpreterFrame *frame = thread->current_frame;
#else
    _PyInterpreterFrame *frame = thread->cframe->current_frame;
#endif
    for (; frame != NULL; frame = frame->previous) {
#if PY_VERSION_HEX >= 0x030C0000
        if (frame->owner > FRAME_OWNED_BY_FRAME_OBJECT) { /* the interpreter's own, with no code */
            continue;
        }
#endif
#if PY_VERSION_HEX >= 0x030D0000
        hash = mix(hash, _PyFrame_GetCode(frame), (uintptr_t)frame->instr_ptr);
#else
        hash = mix(hash, frame->f_code, (uintptr_t)frame->prev_instr);
#endif
    }
#else
    PyFrameObject *frame = PyThreadState_GetFrame(thread);
    while (frame != NULL) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        PyFrameObject *caller = PyFrame_GetBack(frame);
        hash = mix(hash, code, PyFrame_GetLasti(frame));
        Py_DECREF(code);
        Py_DECREF(frame);
        frame = caller;
    }
#endif
    return hash ? hash : 1;
}
