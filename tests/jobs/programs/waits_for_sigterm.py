"""Holds 5,000 B, prints "ready", and waits in the way that its argument names."""

import asyncio
import ctypes
import os
import signal
import sys
import time

import numpy

kept = numpy.zeros(5000, "uint8")


def ready():
    print("ready", flush=True)


def sleep():
    ready()
    time.sleep(100)


def spin():
    ready()
    while True:
        pass


def in_c_without_the_gil(load=ctypes.CDLL):
    """A mutex that is locked twice never returns, whatever signal comes."""
    lock, mutex = load(None).pthread_mutex_lock, ctypes.create_string_buffer(64)
    lock(mutex)
    time.sleep(0.6)  # until the recording has the array
    ready()
    lock(mutex)


def in_c_with_the_gil():
    in_c_without_the_gil(ctypes.PyDLL)


def exit_from_own_handler():
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    print("before:", repr(before))
    sleep()


def raise_again_from_own_handler():
    def save(number, frame):
        print("saved", flush=True)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        time.sleep(100)

    signal.signal(signal.SIGTERM, save)
    sleep()


def go_on_after_own_handler():
    """It takes longer to finish than memviz would allow itself."""
    got = []
    signal.signal(signal.SIGTERM, lambda *_: got.append(1))
    ready()
    while not got:
        time.sleep(0.01)
    time.sleep(4.5)
    print("finished the epoch")


def put_the_earlier_handler_back():
    signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_IGN))
    print("now:", repr(signal.getsignal(signal.SIGTERM)))
    sleep()


def ignore():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ready()
    time.sleep(1.5)


def in_an_event_loop():
    async def main():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        ready()
        await stop.wait()
        print("stopped")

    asyncio.run(main())


globals()[sys.argv[1]]()
