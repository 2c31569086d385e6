"""Is copied, and then rewrites itself and its module before any of their lines allocates."""

from pathlib import Path

import layers
import numpy

for file in map(Path, (__file__, layers.__file__)):
    file.write_text("new_line = 0\n" * 3 + file.read_text())
from_the_script = numpy.zeros(2000, "uint8")
from_the_module = layers.make()
