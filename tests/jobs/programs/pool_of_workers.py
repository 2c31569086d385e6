"""The parent holds 8 MiB. Two workers hold 1 MiB each, until leaving the pool kills them."""

import multiprocessing
import sys

import numpy

kept = []


def hold(barrier):
    kept.clear()  # what a forked worker inherited is not its own to free
    kept.append(numpy.ones(2**20, "uint8"))
    barrier.wait()


if __name__ == "__main__":
    kept.append(numpy.ones(2**22, "uint8"))
    inherited = numpy.ones(2**22, "uint8")
    context = multiprocessing.get_context(sys.argv[1])
    barrier = context.Barrier(3)
    with context.Pool(2, hold, (barrier,)):
        barrier.wait()
        input()
