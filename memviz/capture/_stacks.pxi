"""Call stacks, as small numbers. Only strings and numbers are kept, never frames or code."""

import os
import sysconfig

from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t

from memviz.ledger._native cimport Table
from memviz.ledger.interpreter cimport PyGC_Disable, PyGC_Enable

from memviz.model.events import EARLIER_STACK
from memviz.model.faults import report_fault
from memviz.model.sites import BACKWARD_PASS


cdef extern from *:
    """
    int memviz_frames_init(void);
    int memviz_choose_walk(int own);
    uint64_t memviz_stack_fingerprint(void);
    uint64_t memviz_stack_quick_hash(void);
    """
    bint memviz_frames_init()
    bint memviz_choose_walk(bint own)
    uint64_t memviz_stack_fingerprint()
    uint64_t memviz_stack_quick_hash()
    PyObject* current_frame "(PyObject*)PyEval_GetFrame" ()

cdef struct KnownStack:
    uint64_t fingerprint
    uint64_t stack

# Past the bounds on stacks and frames, a new stack keeps its site alone. Past the last, it
# becomes OTHER.
cdef enum:
    MAX_DEPTH = 128
    MAX_FULL_STACKS = 10240
    MAX_FRAMES = 32768
    MAX_STACKS = 20480
    MAX_SEEN = 40960
    MAX_FILES = 8192
    RECENT_STACKS = 4096

# How good a site a file makes, best first.
cdef enum Rank:
    USER
    GENERATED
    LIBRARY
    FOUNDATION
    MEMVIZ
    NATIVE

NO_STACK = 0
OTHER = 1
BACKWARD = 2
EARLIER = EARLIER_STACK
BACKWARD_SITE = (BACKWARD_PASS.label, 0, "")

cdef bint usable = memviz_frames_init()
cdef bint capturing = usable
walks_own_frames = usable and memviz_choose_walk(True)
cdef Table seen = Table(sizeof(KnownStack))
cdef KnownStack recent_stacks[RECENT_STACKS]
cdef list stacks = [(None, ()), (None, ()), (BACKWARD_SITE, ()), (None, ())]
cdef dict numbers = {}, frames = {}, ranks = {}

cdef str PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
cdef str DEMO = os.path.join(PACKAGE, "cli", "demo.py")
cdef str STDLIB = os.path.dirname(os.__file__) + os.sep
cdef str SCRIPTS = sysconfig.get_path("scripts") + os.sep
cdef tuple ARRAY_LIBRARIES = (
    "numpy/", "scipy/", "cupy/", "cupyx/", "cupy_backends/", "torch/", "triton/", "rmm/", "numba/",
    "numba_cuda/",
)
cdef tuple PROMPTS = ("<stdin", "<console", "<python-input", "<ipython-input")


cdef int rank_of(file) except -1:
    rank = ranks.get(file)
    if rank is None:
        if len(ranks) > MAX_FILES:
            ranks.clear()
        rank = ranks[file] = new_rank(str(file))
    return rank


cdef Rank new_rank(str file) except *:
    if file.startswith(PACKAGE):
        return USER if file == DEMO else MEMVIZ
    for folder in ("/site-packages/", "/dist-packages/"):
        _, found, inside = file.replace("\\", "/").rpartition(folder)
        if found:
            return FOUNDATION if inside.startswith(ARRAY_LIBRARIES) else LIBRARY
    if file.startswith((STDLIB, SCRIPTS, "<frozen ")):
        return FOUNDATION
    if "/torchinductor_" in file:
        return GENERATED
    return GENERATED if file.startswith("<") and not file.startswith(PROMPTS) else USER


cdef uint32_t identify() except? 0:
    """Numbers the current stack. Compiled, so that no signal handler can run in here."""
    cdef PyObject* innermost = current_frame()
    if innermost == NULL:
        return NO_STACK
    cdef list stack = []
    site, best, frame = None, NATIVE, <object>innermost
    while frame is not None and (len(stack) < MAX_DEPTH or best != USER):
        code = frame.f_code
        entry = (code.co_filename, frame.f_lineno or 0, code.co_qualname)
        rank = rank_of(entry[0])
        if rank < best:
            site, best = entry, rank
        if len(stack) < MAX_DEPTH:
            stack.append(entry)
        frame = frame.f_back
    return number_of(site, stack)


def number_frames(list python_frames, bint in_backward_pass):
    """Numbers a stack that a library has captured in this process, innermost first."""
    site, best = None, NATIVE
    for entry in python_frames:
        rank = rank_of(entry[0])
        if rank < best:
            site, best = entry, rank
    if in_backward_pass and best != USER:
        site = BACKWARD_SITE
    return number_of(site, python_frames[:MAX_DEPTH])


cdef uint32_t number_of(site, list stack) except? 0:
    key = (site, tuple(stack))
    if key not in numbers:
        if len(stacks) < MAX_FULL_STACKS and len(frames) < MAX_FRAMES:
            key = (site, tuple([frames.setdefault(entry, entry) for entry in stack]))
        else:
            key = (site, (site,))
    if key not in numbers:
        if len(stacks) >= MAX_STACKS:
            return OTHER
        stacks.append(key)
        numbers[key] = len(stacks) - 1
    return numbers[key]


cpdef uint32_t current_stack() except? 0:
    """The number of the calling thread's stack. It runs no Python code, and keeps the GIL."""
    if wants_short != is_short:
        adjust_interval()
    if not capturing:
        return 0
    cdef uint64_t quick_hash = memviz_stack_quick_hash()
    cdef KnownStack* recent = recent_stacks + quick_hash % RECENT_STACKS
    cdef uint32_t stack = recent.stack
    if recent.fingerprint != quick_hash:
        stack = stack_by_fingerprint()
        recent[0] = KnownStack(quick_hash, stack)
    return stack


cdef uint32_t stack_by_fingerprint() except? 0:
    cdef uint64_t fingerprint = memviz_stack_fingerprint()
    cdef KnownStack* row = <KnownStack*>seen.find(fingerprint)
    if row != NULL:
        return row.stack
    cdef uint32_t stack
    # No finaliser may run either: the caller can be in the middle of making an array.
    cdef bint collecting = PyGC_Disable()
    try:
        stack = identify()
    except Exception as error:
        report_fault("reading a call stack", error)
        return 0
    finally:
        if collecting:
            PyGC_Enable()
    if seen.count >= MAX_SEEN:
        seen.clear()
    row = <KnownStack*>seen.insert(fingerprint)
    if row != NULL:
        row.stack = stack
    return stack


def capture_stacks(bint on):
    global capturing
    capturing = on and usable


def choose_walk(bint own):
    """Whether the interpreter's own frames are walked, which needs them to agree with the public
    ones that `sys._getframe()` gives."""
    return memviz_choose_walk(own)


def look_up(uint32_t stack):
    """(site, frames), innermost first. Each is (file, line, function)."""
    return stacks[stack]
