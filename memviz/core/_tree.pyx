"""An ordered map of address ranges, under keys of three integers."""

cimport cython
from libc.stdlib cimport free, malloc


cdef inline int compare(const Key* a, const Key* b) noexcept:
    if a.first != b.first:
        return -1 if a.first < b.first else 1
    if a.second != b.second:
        return -1 if a.second < b.second else 1
    return (a.third > b.third) - (a.third < b.third)


cdef void destroy(Node* node) noexcept:
    if node != NULL:
        destroy(node.left)
        destroy(node.right)
        free(node)


@cython.final
cdef class Tree:
    """A treap. A node stays where it is until it is removed."""

    def __cinit__(self):
        self.random = 0x2545F4914F6CDD1DULL

    def __dealloc__(self):
        destroy(self.root)
        free(self.spare)

    cdef Node* insert(self, Key key) noexcept:
        """A node for a key that is not in the tree, or NULL if there is no memory for it."""
        cdef Node* node = self.spare if self.spare != NULL else <Node*>malloc(sizeof(Node))
        cdef Node** link = &self.root
        if node == NULL:
            return NULL
        self.spare = NULL
        self.random ^= self.random << 13
        self.random ^= self.random >> 7
        self.random ^= self.random << 17
        node.key, node.priority, node.used, node.tag = key, self.random, 0, 0
        while link[0] != NULL and link[0].priority > node.priority:
            link = &link[0].left if compare(&key, &link[0].key) < 0 else &link[0].right

        # What hung here is split around the key, into the new node's two subtrees.
        cdef Node* rest = link[0]
        cdef Node** below = &node.left
        cdef Node** above = &node.right
        while rest != NULL:
            if compare(&rest.key, &key) < 0:
                below[0] = rest
                below = &rest.right
                rest = rest.right
            else:
                above[0] = rest
                above = &rest.left
                rest = rest.left
        below[0] = above[0] = NULL
        link[0] = node
        return node

    cdef void remove(self, Key key) noexcept:
        cdef Node** link = &self.root
        cdef int order
        while link[0] != NULL:
            order = compare(&key, &link[0].key)
            if order == 0:
                break
            link = &link[0].left if order < 0 else &link[0].right
        if link[0] == NULL:
            return
        cdef Node* left = link[0].left
        cdef Node* right = link[0].right
        if self.spare == NULL:
            self.spare = link[0]
        else:
            free(link[0])
        while left != NULL and right != NULL:
            if left.priority > right.priority:
                link[0] = left
                link = &left.right
                left = left.right
            else:
                link[0] = right
                link = &right.left
                right = right.left
        link[0] = left if left != NULL else right

    cdef Node* floor(self, Key key) noexcept:
        """The node with the greatest key that is not above this one."""
        cdef Node* node = self.root
        cdef Node* best = NULL
        while node != NULL:
            if compare(&node.key, &key) <= 0:
                best, node = node, node.right
            else:
                node = node.left
        return best

    cdef Node* ceiling(self, Key key) noexcept:
        """The node with the least key that is not below this one."""
        cdef Node* node = self.root
        cdef Node* best = NULL
        while node != NULL:
            if compare(&node.key, &key) >= 0:
                best, node = node, node.left
            else:
                node = node.right
        return best

    cdef void clear(self) noexcept:
        destroy(self.root)
        self.root = NULL
