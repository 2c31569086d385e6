"""This folder's compiled code. Its parts share one namespace, and run in this order."""

include "_addresses.pxi"
include "_driver.pxi"
include "_ram.pxi"
