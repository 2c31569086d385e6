"""This folder's compiled code. Its parts share one namespace, and run in this order."""

include "_rows.pxi"
include "_columns.pxi"
include "_series.pxi"
include "_layout.pxi"
include "_checkpoints.pxi"
