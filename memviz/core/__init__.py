"""Events, call sites, the ledger and the recorder. Imports nothing else of memviz.

The compiled modules hold no locks. Each change runs under the GIL from start to end, runs no
Python code and creates no collectable object, so no thread, finaliser, signal or fork can come
in between. A failure calls its listeners once its change is complete.
"""
