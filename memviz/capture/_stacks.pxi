"""Call stacks, as small numbers. Only strings and numbers are kept, never frames or code."""

import os
import sys
import sysconfig
from types import CodeType

from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t

from memviz.ledger._native cimport HashTable
from memviz.ledger.interpreter cimport PyGC_Disable, PyGC_Enable

from memviz.model.events import EARLIER_STACK
from memviz.model.faults import report_fault
from memviz.model.sites import BACKWARD_FRAME, MAX_FRAMES_KEPT


cdef extern from *:
    """
    int memviz_frames_init(void);
    int memviz_choose_walk(int own);
    uint64_t memviz_stack_fingerprint(int depth);
    uint64_t memviz_stack_quick_hash(int depth);
    """
    bint memviz_frames_init()
    bint memviz_choose_walk(bint own)
    uint64_t memviz_stack_fingerprint(int depth)
    uint64_t memviz_stack_quick_hash(int depth)
    PyObject* current_frame "(PyObject*)PyEval_GetFrame" ()

cdef struct KnownStack:
    uint64_t fingerprint
    uint64_t stack

# Past the bounds on stacks and frames, a new stack keeps its site alone. Past the last, it
# becomes OTHER.
cdef enum:
    # How far the user's own line is looked for, if no frame kept has it. Python's default limit
    # on recursion is below it.
    SITE_DEPTH = 1024
    LOOK_DEEPER = 0x7FFFFFFF
    MAX_FULL_STACKS = 10240
    MAX_FRAMES = 32768
    MAX_STACKS = 20480
    MAX_SEEN = 40960
    MAX_FILES = 8192
    RECENT_STACKS = 4096

# How good a site a file makes, best first.
cdef enum Rank:
    USER
    # The program itself, where it was given as text.
    TYPED
    LIBRARY
    FOUNDATION
    GENERATED
    MEMVIZ
    NATIVE

cdef int MAX_DEPTH = MAX_FRAMES_KEPT
NO_STACK = 0
OTHER = 1
BACKWARD = 2
EARLIER = EARLIER_STACK
BACKWARD_SITE = BACKWARD_FRAME

cdef bint usable = memviz_frames_init()
cdef bint capturing = usable
walks_own_frames = usable and memviz_choose_walk(True)
cdef HashTable seen = HashTable(sizeof(KnownStack))
cdef KnownStack recent_stacks[RECENT_STACKS]
cdef list stacks = [(None, ()), (None, ()), (BACKWARD_SITE, ()), (None, ())]
cdef dict numbers = {}, frames = {}, ranks = {}, code_hashes = {}
# The name that new stacks have for a file. cell_names.py keeps it.
twin_files = {}

cdef tuple LITERALS = (bool, int, float, complex, str, bytes)
LITERALS += (slice,) * (sys.hexversion >= 0x30E0000)
cdef str PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
cdef str DEMO = os.path.join(PACKAGE, "cli", "demo.py")
cdef str STDLIB = os.path.dirname(os.__file__) + os.sep
cdef str SCRIPTS = sysconfig.get_path("scripts") + os.sep
cdef tuple ARRAY_LIBRARIES = (
    "numpy/", "scipy/", "cupy/", "cupyx/", "cupy_backends/", "torch/", "triton/", "rmm/", "numba/",
    "numba_cuda/",
)
cdef bint IS_TYPED = "-c" in sys.orig_argv
cdef tuple PROMPTS = ("<stdin", "<console", "<python-input", "<ipython-input")


cdef int rank_of(file) except -1:
    rank = ranks.get(file)
    if rank is None:
        if len(ranks) > MAX_FILES:
            ranks.clear()
        rank = ranks[file] = new_rank(str(file))
    return rank


cdef int rank_of_frame(tuple frame) except -1:
    """`python -c` gives its program the name that generated code has."""
    if frame[0] == "<string>" and IS_TYPED and not frame[2].startswith("__create_fn__"):
        return TYPED
    return rank_of(frame[0])


cdef Rank new_rank(str file) except *:
    if file == BACKWARD_SITE[0]:
        return NATIVE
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


cdef uint32_t identify(int depth) except? 0:
    """Numbers the current stack. Compiled, so that no signal handler can run in here."""
    cdef PyObject* innermost = current_frame()
    if innermost == NULL:
        return NO_STACK
    cdef list stack = []
    cdef int left = depth
    site, site_code, best, frame = None, None, NATIVE, <object>innermost
    while frame is not None and left and (len(stack) < MAX_DEPTH or best != USER):
        left -= 1
        code = frame.f_code
        entry = (code.co_filename, frame.f_lineno or 0, code.co_qualname)
        rank = rank_of_frame(entry)
        if rank < best:
            site, site_code, best = entry, code, rank
        if len(stack) < MAX_DEPTH:
            stack.append(entry)
        frame = frame.f_back
    if depth == MAX_DEPTH and left == 0 and best != USER:
        return LOOK_DEEPER
    if site is not None and not site[0].startswith("<") and len(stacks) < MAX_STACKS:
        code_hashes[site] = hash_of(site_code)
    return number_of(site, stack)


cpdef hash_of(code):
    """Gives a value that is the same for code compiled from the same lines of the same text."""
    if not is_literal(code):
        return None
    return hash((code, code.co_code, code.co_firstlineno, code.co_linetable))


cdef bint is_literal(constant) except -1:
    """A library's own compiler may put any object among the constants, whose hash runs Python."""
    if type(constant) is CodeType:
        return is_literal(constant.co_consts)
    if type(constant) is tuple or type(constant) is frozenset:
        return all([is_literal(item) for item in constant])
    return constant is None or constant is ... or type(constant) in LITERALS


def code_hash_at(site):
    """Gives the `hash_of` the code that last allocated there, if memviz walked its frames."""
    return code_hashes.get(site)


def is_users_file(file):
    """Goes by its path alone."""
    return rank_of(file) == USER


def number_frames(list python_frames, bint in_backward_pass, is_installed):
    """Numbers a stack that a library has captured in this process, innermost first."""
    site, best = None, NATIVE
    for entry in python_frames:
        rank = rank_of_frame(entry)
        if rank == USER and best != USER and is_installed(entry[0]):
            rank = LIBRARY
        if rank < best:
            site, best = entry, rank
    if in_backward_pass and best != USER:
        site = BACKWARD_SITE
    return number_of(site, python_frames[:MAX_DEPTH])


cdef tuple with_twin_named(tuple frame):
    return (twin_files[frame[0]], frame[1], frame[2]) if frame[0] in twin_files else frame


cdef uint32_t number_of(site, list stack) except? 0:
    if twin_files and site is not None:
        site, stack = with_twin_named(site), [with_twin_named(frame) for frame in stack]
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
    cdef uint32_t stack = stack_within(MAX_DEPTH)
    return stack_within(SITE_DEPTH) if stack == LOOK_DEEPER else stack


cdef inline uint32_t stack_within(int depth) except? 0:
    cdef uint64_t quick_hash = memviz_stack_quick_hash(depth)
    cdef KnownStack* recent = recent_stacks + quick_hash % RECENT_STACKS
    cdef uint32_t stack = recent.stack
    if recent.fingerprint != quick_hash:
        stack = stack_by_fingerprint(depth)
        recent[0] = KnownStack(quick_hash, stack)
    return stack


cdef uint32_t stack_by_fingerprint(int depth) except? 0:
    cdef uint64_t fingerprint = memviz_stack_fingerprint(depth)
    cdef KnownStack* row = <KnownStack*>seen.find(fingerprint)
    if row != NULL:
        return row.stack
    cdef uint32_t stack
    # No finaliser may run either: the caller can be in the middle of making an array.
    cdef bint collecting = PyGC_Disable()
    try:
        stack = identify(depth)
    except Exception as error:
        report_fault("reading a call stack", error)
        return 0
    finally:
        if collecting:
            PyGC_Enable()
    remember_stack(fingerprint, stack)
    return stack


cdef void remember_stack(uint64_t fingerprint, uint32_t stack) noexcept:
    if seen.count >= MAX_SEEN:
        seen.clear()
    cdef KnownStack* row = <KnownStack*>seen.insert(fingerprint)
    if row != NULL:
        row.stack = stack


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
