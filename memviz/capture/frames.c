/* A 64-bit fingerprint of the innermost frames of the calling thread's Python stack.
 *
 * The public frame API creates an object for each frame, so on the Python versions whose layout
 * we know, we walk the interpreter's own frames, once a check has shown that the two walks agree.
 * The quick hash reads only where each frame is in its code, and so holds only until some code that
 * we have met dies.
 */
#include <patchlevel.h>
#ifndef KNOWN_LAYOUT
#define KNOWN_LAYOUT (PY_VERSION_HEX < 0x03100000)
#endif

#ifndef NDEBUG
#define NDEBUG /* Python's headers assert that a frame has code, which its own frames lack */
#endif

#if KNOWN_LAYOUT
#define Py_BUILD_CORE_MODULE 1
#endif
#include <Python.h>
#include <stdint.h>

#include "frames.h"
#include "interpreter.h"

#if KNOWN_LAYOUT && PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif KNOWN_LAYOUT
#include <internal/pycore_code.h>
#include <internal/pycore_frame.h>
#endif

#if PY_VERSION_HEX < 0x030C0000
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

static Py_ssize_t serial_slot = -1;
static uintptr_t last_serial = 0;
static uint64_t deaths = 0;
static int walks_own_frames = 0;

static void count_death(void *serial) { deaths += serial != NULL; }

int memviz_frames_init(void) {
    serial_slot = PyUnstable_Eval_RequestCodeExtraIndex(count_death);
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
    PyUnstable_Code_GetExtra((PyObject *)code, serial_slot, &serial);
    if (serial == NULL) {
        serial = (void *)scattered(++last_serial);
        if (PyUnstable_Code_SetExtra((PyObject *)code, serial_slot, serial) < 0) {
            PyErr_Clear();
        }
    }
    return (uintptr_t)serial;
}

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL;
    return hash << 32 | hash >> 32;
}

#if PY_VERSION_HEX >= 0x030D0000
#define INNERMOST(thread) (thread)->current_frame
#define CODE_OF(frame) _PyFrame_GetCode(frame)
#define PLACE_OF(frame) (uintptr_t)(frame)->instr_ptr
#else
#define INNERMOST(thread) (thread)->cframe->current_frame
#define CODE_OF(frame) (frame)->f_code
#define PLACE_OF(frame) (uintptr_t)(frame)->prev_instr
#endif

#define SEED 0x243F6A8885A308D3ULL

static uint64_t public_fingerprint(int depth) {
    uint64_t hash = SEED;
    int collecting = PyGC_Disable(); /* a new frame object must not set off a finaliser */
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());
    while (frame != NULL && depth--) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        PyFrameObject *caller = PyFrame_GetBack(frame);
        hash = mix(hash, serial_of(code) + PyFrame_GetLasti(frame));
        Py_DECREF(code);
        Py_DECREF(frame);
        frame = caller;
    }
    Py_XDECREF(frame);
    if (collecting) {
        PyGC_Enable();
    }
    return hash;
}

static uint64_t own_fingerprint(int depth) {
    uint64_t hash = SEED;
#if KNOWN_LAYOUT
    _PyInterpreterFrame *frame = INNERMOST(PyThreadState_Get());
    for (; frame != NULL && depth; frame = frame->previous) {
        /* The interpreter's own frames are incomplete. Their code, if any, is read-only. */
        if (!_PyFrame_IsIncomplete(frame)) {
            PyCodeObject *code = CODE_OF(frame);
            depth--;
            hash = mix(hash, serial_of(code) + PLACE_OF(frame) - (uintptr_t)code->co_code_adaptive);
        }
    }
#endif
    return hash;
}

/* Whether the interpreter's own frames are walked from now on. */
int memviz_choose_walk(int own) {
    walks_own_frames =
        own && KNOWN_LAYOUT && own_fingerprint(INT_MAX) == public_fingerprint(INT_MAX);
    return walks_own_frames;
}

uint64_t memviz_stack_fingerprint(int depth) {
    uint64_t hash = walks_own_frames ? own_fingerprint(depth) : public_fingerprint(depth);
    hash = mix(hash, depth);
    return hash ? hash : 1;
}

#if KNOWN_LAYOUT
#define MAX_CALLERS 256

/* The callers at the last walk, which in a loop are the same at the next. The GIL guards it. */
static struct {
    uint64_t hash;
    int depth, count;
    struct {
        _PyInterpreterFrame *volatile frame;
        uintptr_t place;
    } steps[MAX_CALLERS + 1];
} last_callers;

/* A walk must wait for each `previous` before it can load the next. This check goes by the
 * remembered addresses, so its loads overlap. It uses each only once a live frame has led to it. */
static inline int are_the_last_callers(_PyInterpreterFrame *frame, int depth) {
    if (depth != last_callers.depth) {
        return 0;
    }
    for (int index = 0; index < last_callers.count; index++) {
        if (frame != last_callers.steps[index].frame) {
            return 0;
        }
        frame = last_callers.steps[index].frame; /* volatile, or the compiler would skip this */
        if (PLACE_OF(frame) != last_callers.steps[index].place) {
            return 0;
        }
        frame = frame->previous;
    }
    return frame == last_callers.steps[last_callers.count].frame;
}

static inline uint64_t hash_of_callers(_PyInterpreterFrame *frame, int depth) {
    if (!are_the_last_callers(frame, depth)) {
        uint64_t hash = SEED + depth;
        int count = 0;
        for (; frame != NULL && count < depth; frame = frame->previous, count++) {
            hash = mix(hash, PLACE_OF(frame));
            if (count < MAX_CALLERS) {
                last_callers.steps[count].frame = frame;
                last_callers.steps[count].place = PLACE_OF(frame);
            }
        }
        last_callers.hash = hash;
        last_callers.depth = count <= MAX_CALLERS ? depth : 0;
        last_callers.count = count <= MAX_CALLERS ? count : 0;
        last_callers.steps[last_callers.count].frame = frame;
    }
    return last_callers.hash;
}
#endif

uint64_t memviz_stack_quick_hash(int depth) {
#if KNOWN_LAYOUT
    _PyInterpreterFrame *frame = walks_own_frames ? INNERMOST(PyThreadState_Get()) : NULL;
    if (frame != NULL) {
        /* From 3.12, each call from C puts a frame of the interpreter's own between two others. */
        depth *= PY_VERSION_HEX >= 0x030C0000 ? 2 : 1;
        uint64_t hash = hash_of_callers(frame->previous, depth - 1) + scattered(deaths + 1);
        hash = mix(hash, PLACE_OF(frame));
        return hash ? hash : 1;
    }
#endif
    return memviz_stack_fingerprint(depth);
}

#if KNOWN_LAYOUT && PY_VERSION_HEX < 0x030D0000
#define DATA_OF(frame) ((PyFrameObject *)(frame))->f_frame

PyObject *memviz_slot_names(PyObject *frame) {
    PyCodeObject *code = DATA_OF(frame)->f_code;
    return code->co_flags & CO_OPTIMIZED ? code->co_localsplusnames : NULL;
}

PyObject *memviz_slot_value(PyObject *frame, int index) {
    _PyInterpreterFrame *data = DATA_OF(frame);
    PyObject *value = data->stacktop ? data->localsplus[index] : NULL; /* 0 once it is cleared */
    int is_shared = _PyLocals_GetKind(data->f_code->co_localspluskinds, index) &
                    (CO_FAST_CELL | CO_FAST_FREE);
    return value != NULL && is_shared && PyCell_Check(value) ? PyCell_GET(value) : value;
}

PyObject *memviz_locals_dict(PyObject *frame) {
    PyObject *locals = DATA_OF(frame)->f_locals;
    return locals != NULL && PyDict_CheckExact(locals) && locals != DATA_OF(frame)->f_globals
               ? locals
               : NULL;
}
#else
PyObject *memviz_slot_names(PyObject *frame) { return NULL; }
PyObject *memviz_slot_value(PyObject *frame, int index) { return NULL; }
PyObject *memviz_locals_dict(PyObject *frame) { return NULL; }
#endif

/* What follows reads the calling thread's own frames without the GIL. They stand still while the
 * thread is in C, and they keep their code and arguments alive. No reference count is touched. */

uint64_t memviz_code_deaths(void) { return deaths; }

int memviz_walks_own_frames(void) { return walks_own_frames; }

uint64_t memviz_raw_fingerprint(const RawFrame *frames, int count) {
    uint64_t hash = ~SEED;
    for (int index = 0; index < count; index++) {
        hash = mix(hash, serial_of((PyCodeObject *)frames[index].code) + frames[index].offset);
    }
    return hash;
}

#if KNOWN_LAYOUT
static _PyInterpreterFrame *own_innermost_frame(void) {
    PyThreadState *thread = memviz_is_finalizing() ? NULL : PyGILState_GetThisThreadState();
    return thread != NULL ? INNERMOST(thread) : NULL;
}

/* Also where a closure has put it in a cell, or the function takes `*args`. */
static void *first_argument(_PyInterpreterFrame *frame) {
    uintptr_t bits;
    memcpy(&bits, frame->localsplus, sizeof bits);
    PyObject *argument = (PyObject *)(bits & ~(uintptr_t)3); /* from 3.14, these are a tag */
    if (argument != NULL && PyCell_Check(argument)) {
        argument = ((PyCellObject *)argument)->ob_ref;
    }
    if (argument != NULL && PyTuple_CheckExact(argument)) {
        argument = PyTuple_GET_SIZE(argument) ? PyTuple_GET_ITEM(argument, 0) : NULL;
    }
    return argument;
}
#endif

void memviz_walk(const Landmarks *landmarks, Walk *walk) {
    *walk = (Walk){.hash = SEED, .innermost = -1};
#if KNOWN_LAYOUT
    _PyInterpreterFrame *frame = own_innermost_frame();
    for (; frame != NULL && walk->depth < MAX_WALK; frame = frame->previous, walk->depth++) {
        const void *code = CODE_OF(frame);
        walk->hash = mix(walk->hash, PLACE_OF(frame));
        if (!(landmarks->filter & LANDMARK_BIT(code))) {
            continue;
        }
        for (int index = 0; index < landmarks->count; index++) {
            if (landmarks->codes[index] != code || _PyFrame_IsIncomplete(frame)) {
                continue;
            }
            if (index == LANDMARK_END) {
                walk->has_ended = 1;
                return;
            }
            void *self = first_argument(frame);
            walk->innermost = walk->innermost < 0 ? index : walk->innermost;
            walk->outermost_self[index] = self;
            if (index == LANDMARK_CALL) {
                walk->caller = frame->previous ? PLACE_OF(frame->previous) : 0;
                if (walk->calls < MAX_CALLS) {
                    walk->called[walk->calls++] = self;
                }
            }
        }
    }
#endif
}

int memviz_copy_frames(RawFrame *out, int depth) {
    int count = 0;
#if KNOWN_LAYOUT
    for (_PyInterpreterFrame *frame = own_innermost_frame(); depth--; frame = frame->previous) {
        if (!_PyFrame_IsIncomplete(frame)) {
            int offset = _PyInterpreterFrame_LASTI(frame) * sizeof(_Py_CODEUNIT);
            out[count++] = (RawFrame){(PyObject *)CODE_OF(frame), offset};
        }
    }
#endif
    return count;
}
