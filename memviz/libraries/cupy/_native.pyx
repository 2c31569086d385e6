"""This folder's compiled code. Its parts share one namespace, and run in this order."""

include "_mirror.pxi"
include "_tap.pxi"
