include "_failures.pxd"
include "_stacks.pxd"
include "_tickets.pxd"
include "_cupy_chain.pxd"
