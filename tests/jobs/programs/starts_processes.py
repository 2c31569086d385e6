"""Keeps children running, and starts another whenever one ends."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy

# On one core, a thread sees its child die before the main thread has seen the signal.
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
kept = numpy.zeros(5000, "uint8")
if sys.argv[1] == "pool":
    pool = multiprocessing.get_context("fork").Pool(3)
else:
    ThreadPoolExecutor(2).map(subprocess.run, [["sleep", "100"]] * 50)
time.sleep(0.5)
print("ready", flush=True)
time.sleep(100)
