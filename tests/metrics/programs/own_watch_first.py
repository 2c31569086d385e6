"""The script's own watch begins while a library is being imported, and stays."""

import threading

(slow := threading.Thread(target=__import__, args=["rmm"])).start()
import time

time.sleep(0.1)
import numpy
import memviz

own = memviz.watch("numpy")
slow.join()
assert "running" in repr(own)
kept = numpy.ones(5)
input()
