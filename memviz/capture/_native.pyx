"""This folder's compiled code. Its parts share one namespace, and run in this order."""

include "_failures.pxi"
include "_gil_request.pxi"
include "_termination.pxi"
include "_stacks.pxi"
include "_tickets.pxi"
include "_cupy_chain.pxi"
include "_numpy_handler.pxi"
