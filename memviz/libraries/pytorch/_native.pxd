include "_stacks.pxd"
include "_rewind.pxd"
