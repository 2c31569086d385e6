"""memviz's layers over CuPy's allocator, which may come and go in any order."""

import inspect
import sys


cdef class Layer:
    """Has a `malloc` method. One that someone else holds on to after `remove` passes through."""

    def push(self, bint at_bottom):
        """Goes over the current allocator, or `at_bottom`, under memviz's other layers."""
        cdef Layer above = chain()[-1] if at_bottom and chain() else None
        if above is None:
            self.below = swap_allocator(self.malloc)
        else:
            self.below, above.below = above.below, self.malloc
        self.active = True

    def remove(self):
        cdef Layer above = None, layer
        self.active = False
        for layer in chain():
            if layer is self and above is None:
                swap_allocator(self.below)
            elif layer is self:
                above.below = self.below
            above = layer


cdef swap_allocator(new):
    """Gives the process's allocator, and replaces it unless `new` is None, with no bytecode in
    between. It reaches that one also from inside `cupy.cuda.using_allocator`."""
    cuda = sys.modules["cupy"].cuda
    set_allocator = inspect.unwrap(cuda.set_allocator)
    with cuda.using_allocator(None):
        cuda.memory._set_thread_local_allocator(None)
        old = inspect.unwrap(cuda.get_allocator)()
        if new is not None:
            set_allocator(new)
        return old


cpdef list chain():
    """The layers that CuPy's requests go through, from the top."""
    layers = []
    allocator = swap_allocator(None)
    while isinstance(getattr(allocator, "__self__", None), Layer):
        layers.append(allocator.__self__)
        allocator = allocator.__self__.below
    return layers
