"""Rows of 64-bit integers, kept in the order of their first few."""

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memmove

from memviz.ledger.processor cimport prefetch

cdef enum:
    ROWS = 32
    LEAVES_IN_CACHE = 64


cdef inline bint is_below(const int64_t* a, const int64_t* b, Py_ssize_t words) noexcept nogil:
    """With no branch on the data, since none could be predicted."""
    if words == 1:
        return a[0] < b[0]
    return (a[0] < b[0]) | (a[0] == b[0]) & ((a[1] < b[1]) | (a[1] == b[1]) & (a[2] < b[2]))


cdef inline Py_ssize_t count_up_to(
    const int64_t* key, const int64_t* rows, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t words
) noexcept nogil:
    """How many of one or more rows are not above the key."""
    cdef Py_ssize_t half, low = 0
    while count > 1:
        half = count >> 1
        low += half & (is_below(key, rows + (low + half) * stride, words) - 1)
        count -= half
    return low + 1 - is_below(key, rows + low * stride, words)


cdef inline void shift(void* to, const void* source, size_t nbytes) noexcept nogil:
    if nbytes:
        memmove(to, source, nbytes)


cdef inline void copy(int64_t* to, const int64_t* source, Py_ssize_t words) noexcept nogil:
    cdef Py_ssize_t index
    if words == 3:
        to[0], to[1], to[2] = source[0], source[1], source[2]
        return
    for index in range(words):
        to[index] = source[index]


@cython.final
cdef class Ordered:
    """Sorted leaves, found through an array of their first keys: a search misses the processor's
    cache far less often than in a binary tree. It starts from the `last` leaf used.

    A key is one word or three, and unique. A row's pointer holds until the next insert or remove.
    """

    def __cinit__(self, Py_ssize_t row_bytes, Py_ssize_t key_words):
        self.words, self.key_words = row_bytes // sizeof(int64_t), key_words

    def __dealloc__(self):
        self.clear()

    cdef inline int64_t* row(self, Py_ssize_t leaf, Py_ssize_t position) noexcept nogil:
        return self.leaves[leaf].rows + position * self.words

    cdef void seek(self, const int64_t* key) noexcept nogil:
        """Sets `last` and `position` to just after the rows that are not above the key."""
        if self.count > 1:
            self.seek_leaf(key)
        cdef Leaf* leaf = self.leaves + self.last
        if self.key_words == 1:
            self.position = count_up_to(key, leaf.rows, leaf.count, self.words, 1)
        else:
            self.position = count_up_to(key, leaf.rows, leaf.count, self.words, 3)

    cdef void seek_leaf(self, const int64_t* key) noexcept nogil:
        cdef Py_ssize_t offset, index = self.last, words = self.key_words
        if (index and is_below(key, self.firsts + index * words, words)) or (
            index + 1 < self.count and not is_below(key, self.firsts + (index + 1) * words, words)
        ):
            if words == 1:
                index = count_up_to(key, self.firsts, self.count, 1, 1)
            else:
                index = count_up_to(key, self.firsts, self.count, 3, 3)
            self.last = index = max(index - 1, 0)
            if self.count > LEAVES_IN_CACHE:
                for offset in range(0, self.leaves[index].count * self.words, 8):
                    prefetch(self.leaves[index].rows + offset)

    cdef void settle_on(self, void* row) noexcept nogil:
        """As `seek`, but at no cost if this is the row that was last found."""
        if self.position == 0 or row != self.row(self.last, self.position - 1):
            self.seek(<int64_t*>row)

    cdef void* floor(self, const void* key) noexcept nogil:
        """The row with the greatest key that is not above this one."""
        if self.count == 0:
            return NULL
        self.seek(<const int64_t*>key)
        return self.row(self.last, self.position - 1) if self.position else NULL

    cdef void* ceiling(self, const void* key) noexcept nogil:
        """The row with the least key that is not below this one."""
        cdef int64_t* row = <int64_t*>self.floor(key)
        if row != NULL:
            return self.after(row) if is_below(row, <const int64_t*>key, self.key_words) else row
        if self.count == 0:
            return NULL
        self.position = 1
        return self.row(0, 0)

    cdef void* after(self, void* row) noexcept nogil:
        self.settle_on(row)
        if self.position == self.leaves[self.last].count:
            if self.last + 1 == self.count:
                return NULL
            self.last, self.position = self.last + 1, 0
        self.position += 1
        return self.row(self.last, self.position - 1)

    cdef void* insert(self, const void* row) noexcept nogil:
        """Copies in a row whose key is new. NULL if there is no memory for it."""
        if self.count:
            self.seek(<const int64_t*>row)
        elif not self.add_leaf(0):
            return NULL
        cdef Py_ssize_t index = self.last, row_bytes = self.words * sizeof(int64_t)
        if self.leaves[index].count == ROWS:
            if not self.add_leaf(index + 1):
                return NULL
            shift(self.row(index + 1, 0), self.row(index, ROWS // 2), ROWS // 2 * row_bytes)
            self.leaves[index].count = self.leaves[index + 1].count = ROWS // 2
            self.leaves[index].most = -1
            self.note_first(index + 1)
            if self.position > ROWS // 2:
                self.last, self.position = index + 1, self.position - ROWS // 2
        cdef Leaf* leaf = self.leaves + self.last
        cdef int64_t* place = self.row(self.last, self.position)
        shift(place + self.words, place, (leaf.count - self.position) * row_bytes)
        copy(place, <const int64_t*>row, self.words)
        leaf.count, leaf.most = leaf.count + 1, -1
        if self.position == 0:
            self.note_first(self.last)
        self.position += 1
        return place

    cdef void replace(self, void* row, const void* new) noexcept nogil:
        """The new row's key must keep its place in the order."""
        self.settle_on(row)
        copy(<int64_t*>row, <const int64_t*>new, self.words)
        self.leaves[self.last].most = -1
        if self.position == 1:
            self.note_first(self.last)

    cdef void remove(self, const void* key) noexcept nogil:
        """Takes a row, or the key of one. If there is none such, nothing happens."""
        if self.count == 0:
            return
        self.settle_on(<void*>key)
        if self.position == 0:
            return
        cdef Py_ssize_t index = self.last, row_bytes = self.words * sizeof(int64_t)
        cdef Leaf* leaf = self.leaves + index
        cdef int64_t* place = self.row(index, self.position - 1)
        if is_below(place, <const int64_t*>key, self.key_words):
            return
        shift(place, place + self.words, (leaf.count - self.position) * row_bytes)
        leaf.count, leaf.most = leaf.count - 1, -1
        self.position -= 1
        if leaf.count == 0:
            self.drop_leaf(index)
            return
        if self.position == 0:
            self.note_first(index)
        if index + 1 < self.count and leaf.count + leaf[1].count <= ROWS // 2:
            shift(self.row(index, leaf.count), leaf[1].rows, leaf[1].count * row_bytes)
            leaf.count += leaf[1].count
            self.drop_leaf(index + 1)

    cdef int64_t most(self) noexcept nogil:
        """The greatest second word of any row, or 0. It reads only the leaves that have changed."""
        cdef Py_ssize_t index, position
        cdef int64_t most = 0
        cdef Leaf* leaf
        for index in range(self.count):
            leaf = self.leaves + index
            if leaf.most < 0:
                for position in range(leaf.count):
                    leaf.most = max(leaf.most, leaf.rows[position * self.words + 1])
            most = max(most, leaf.most)
        return most

    cdef void clear(self) noexcept nogil:
        cdef Py_ssize_t index
        for index in range(self.count):
            free(self.leaves[index].rows)
        free(self.leaves)
        free(self.firsts)
        free(self.spare)
        self.leaves, self.firsts, self.spare = NULL, NULL, NULL
        self.count = self.capacity = self.last = self.position = 0

    cdef void note_first(self, Py_ssize_t leaf) noexcept nogil:
        copy(self.firsts + leaf * self.key_words, self.leaves[leaf].rows, self.key_words)

    cdef bint add_leaf(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t later = self.count - index, key_bytes = self.key_words * sizeof(int64_t)
        cdef void* room
        if self.count == self.capacity:
            if (room := realloc(self.leaves, (2 * self.count + 1) * sizeof(Leaf))) == NULL:
                return False
            self.leaves = <Leaf*>room
            if (room := realloc(self.firsts, (2 * self.count + 1) * key_bytes)) == NULL:
                return False
            self.firsts, self.capacity = <int64_t*>room, 2 * self.count + 1
        room, self.spare = self.spare, NULL
        if room == NULL and (room := malloc(ROWS * self.words * sizeof(int64_t))) == NULL:
            return False
        cdef int64_t* first = self.firsts + index * self.key_words
        shift(self.leaves + index + 1, self.leaves + index, later * sizeof(Leaf))
        shift(first + self.key_words, first, later * key_bytes)
        self.leaves[index] = Leaf(<int64_t*>room, 0, -1)
        self.count += 1
        return True

    cdef void drop_leaf(self, Py_ssize_t index) noexcept nogil:
        cdef int64_t* first = self.firsts + index * self.key_words
        if self.spare != NULL:
            free(self.spare)
        self.spare = self.leaves[index].rows
        self.count -= 1
        cdef Py_ssize_t later = self.count - index
        shift(self.leaves + index, self.leaves + index + 1, later * sizeof(Leaf))
        shift(first, first + self.key_words, later * self.key_words * sizeof(int64_t))
        self.last, self.position = max(index - 1, 0), 0
