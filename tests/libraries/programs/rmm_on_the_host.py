"""For programs that use RMM with no GPU. Importing it does not import RMM."""

import itertools
import sys

from tests.support.live import GiB


def resource(most=GiB):
    """A resource that needs no GPU."""
    addresses = itertools.count(2**30, 2**30)

    def allocate(nbytes, stream):
        if nbytes > most:
            raise MemoryError
        return next(addresses)

    return sys.modules["rmm"].mr.CallbackMemoryResource(allocate, lambda *_: None)


def current():
    """The call through which C++ and cuDF find the current resource."""
    return sys.modules["rmm.pylibrmm.memory_resource"].get_per_device_resource(0)
