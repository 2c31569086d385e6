"""This folder's compiled code. Its parts share one namespace, and run in this order."""

include "_steps.pxi"
include "_extraction.pxi"
include "_player.pxi"
include "_alignment.pxi"
