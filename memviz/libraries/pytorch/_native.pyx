"""This folder's compiled code. Its parts share one namespace, and run in this order."""

include "_plain_pickle.pxi"
include "_stacks.pxi"
include "_rewind.pxi"
include "_play.pxi"
include "_calls.pxi"
