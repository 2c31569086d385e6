"""A local variable is not kept alive by having been looked at."""

import memviz
from tests.support.live import MiB

import numpy as np
import weakref


def main():
    local = np.empty(MiB)
    alive = weakref.ref(local)
    assert memviz.watch("numpy").holders()[0].name == "main(): local"
    del local
    assert alive() is None


main()
