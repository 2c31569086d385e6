"""memviz's layers over CuPy's allocator, which may come and go in any order."""

import sys


cdef class Layer:
    """Has a `malloc` method. One that someone else holds on to after `remove` passes through."""

    def push(self, bint at_bottom):
        """Goes over the current allocator, or `at_bottom`, under memviz's other layers."""
        cdef Layer above = chain()[-1] if at_bottom and chain() else None
        if above is None:
            self.below = call_globally("get_allocator")
            call_globally("set_allocator", self.malloc)
        else:
            self.below, above.below = above.below, self.malloc
        self.active = True

    def remove(self):
        cdef Layer above = None, layer
        self.active = False
        for layer in chain():
            if layer is self and above is None:
                call_globally("set_allocator", self.below)
            elif layer is self:
                above.below = self.below
            above = layer


def call_globally(function, *arguments):
    """Reaches the process's allocator, also from inside `cupy.cuda.using_allocator`."""
    cuda = sys.modules["cupy"].cuda
    with cuda.using_allocator(None):
        cuda.memory._set_thread_local_allocator(None)
        return getattr(cuda, function)(*arguments)


cdef list chain():
    """The layers that CuPy's requests go through, from the top."""
    layers = []
    allocator = call_globally("get_allocator")
    while isinstance(getattr(allocator, "__self__", None), Layer):
        layers.append(allocator.__self__)
        allocator = allocator.__self__.below
    return layers
