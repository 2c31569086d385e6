include "_failures.pxd"
include "_stacks.pxd"
include "_cupy_chain.pxd"
