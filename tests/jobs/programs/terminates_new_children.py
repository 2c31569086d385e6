"""Terminates each child as soon as it is forked, and then counts its own target files."""

import multiprocessing
import os
import time

import numpy

kept = numpy.zeros(5000, "uint8")
for pause in range(60):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
    child.start()
    time.sleep(pause * 5e-5)
    child.terminate()
    child.join()
    assert child.exitcode == -15
print(len(os.listdir("out")))
