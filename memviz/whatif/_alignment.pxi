"""Pairs the blocks of two runs of one job, in order, as a diff pairs lines."""

from cpython.array cimport array
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

cdef enum:
    # How far the two may drift apart, beyond the difference in their lengths.
    DRIFT = 48
    MOST_CELLS = 1 << 26
    UNREACHED = -(1 << 30)

cdef enum Move:
    PAIR
    SKIP_ONE
    SKIP_OTHER

cdef struct Alike:
    int64_t maker, ender, nbytes


cdef inline int32_t likeness(const Alike* one, const Alike* other, double ratio) noexcept nogil:
    """Blocks that are made at the same place pair best if they also end alike and scale plainly."""
    cdef double grown = <double>one.nbytes / max(other.nbytes, 1)
    cdef bint is_plain = grown == 1 or fabs(grown - ratio) < 1e-9 or fabs(grown - ratio**2) < 1e-9
    return 2 + 3 * (one.ender == other.ender) + 2 * is_plain + (1 <= grown <= 1.01 * ratio**3)


def align(const int64_t[:, ::1] one, const int64_t[:, ::1] other, double ratio, bint has_free_end):
    """Each row is an `Alike`, and `one` is of the run that is `ratio` times as large. Gives for
    each of its rows the index of the other's, or -1. With a free end, either may go on alone."""
    cdef Py_ssize_t count = one.shape[0], others = other.shape[0], row, cell, column
    cdef array partners = array("q", [-1]) * count
    if count == 0 or others == 0:
        return partners
    cdef Py_ssize_t most = max(MOST_CELLS // count // 2, DRIFT)
    cdef Py_ssize_t behind = min(DRIFT + max(count - others, 0), most)
    cdef Py_ssize_t width = behind + min(DRIFT + max(others - count, 0), most) + 1
    cdef unsigned char[::1] moves = bytearray((count + 1) * width)
    cdef int32_t[::1] scores = array("i", [UNREACHED]) * (width + 1)
    cdef int32_t score, last_score, best = UNREACHED
    cdef Py_ssize_t best_row = 0, best_column = 0
    cdef const Alike* ours = <const Alike*>&one[0, 0]
    cdef const Alike* theirs = <const Alike*>&other[0, 0]
    cdef unsigned char move
    for row in range(count + 1):
        last_score = UNREACHED
        for cell in range(max(behind - row, 0), min(width, others - row + behind + 1)):
            column = row + cell - behind
            score, move = scores[cell + 1] - 1, SKIP_ONE
            if row and column and ours[row - 1].maker == theirs[column - 1].maker:
                if scores[cell] + likeness(ours + row - 1, theirs + column - 1, ratio) > score:
                    score = scores[cell] + likeness(ours + row - 1, theirs + column - 1, ratio)
                    move = PAIR
            if last_score - 1 >= score:
                score, move = last_score - 1, SKIP_OTHER
            scores[cell] = last_score = score if row or column else 0
            moves[row * width + cell] = move
            if row == count or column == others:
                score -= 0 if has_free_end else count - row + others - column
                if score > best:
                    best, best_row, best_column = score, row, column
    row, column = best_row, best_column
    while row and column:
        move = moves[row * width + column - row + behind]
        row -= move != SKIP_OTHER
        column -= move != SKIP_ONE
        if move == PAIR:
            partners.data.as_longlongs[row] = column
    return partners
