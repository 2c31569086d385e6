"""Events in, state out: what each pool holds, and a ring of the latest events.

The compiled code holds no locks. Each change runs under the GIL from start to end, runs no
Python code and creates no collectable object, so no thread, finaliser, signal or fork can come
in between. A failure calls its listeners once its change is complete.
"""
