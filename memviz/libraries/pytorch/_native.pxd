include "_stacks.pxd"
include "_rewind.pxd"
include "_trace.pxd"
