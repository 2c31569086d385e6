/* What a walk of the calling thread's own frames gives. See frames.c. */
#ifndef MEMVIZ_FRAMES_H
#define MEMVIZ_FRAMES_H

#include <Python.h>
#include <stdint.h>

#define MAX_WALK 2048
#define MAX_CALLS 6
#define MAX_LANDMARKS 6
/* A walk ends at the first, and lists the first arguments of the innermost calls of the second. */
#define LANDMARK_END 0
#define LANDMARK_CALL 1
#define LANDMARK_BIT(code) ((uint64_t)1 << ((uintptr_t)(code) * 0x9E3779B97F4A7C15ULL >> 58))

/* The code of functions that a walk looks out for. */
typedef struct {
    uint64_t filter;
    int count;
    const void *codes[MAX_LANDMARKS];
} Landmarks;

typedef struct {
    uint64_t hash;
    uintptr_t caller; /* of the outermost LANDMARK_CALL */
    int depth, has_ended, innermost, calls;
    void *called[MAX_CALLS], *outermost_self[MAX_LANDMARKS];
} Walk;

typedef struct {
    PyObject *code;
    int offset;
} RawFrame;

void memviz_walk(const Landmarks *landmarks, Walk *walk);
int memviz_copy_frames(RawFrame *out, int depth);
uint64_t memviz_raw_fingerprint(const RawFrame *frames, int count);
uint64_t memviz_code_deaths(void);
int memviz_walks_own_frames(void);

/* Borrowed references, or NULL. The names are NULL where `f_locals` is the way to read a frame. */
PyObject *memviz_slot_names(PyObject *frame);
PyObject *memviz_slot_value(PyObject *frame, int index);
PyObject *memviz_locals_dict(PyObject *frame);

#endif
