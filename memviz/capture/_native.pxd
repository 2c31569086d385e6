include "_turns.pxd"
include "_stacks.pxd"
include "_cupy_chain.pxd"
