"""Starts a second rank as Lightning's launcher does, which sets no RANK."""

import os
import subprocess
import sys

import numpy

kept = numpy.zeros(100 + int(os.environ.get("LOCAL_RANK", 0)), "uint8")
if "LOCAL_RANK" in os.environ:
    input()
else:
    input()  # the job has begun to serve and record, as a process on its own
    os.environ.update(MASTER_ADDR="node1", MASTER_PORT="12910", NODE_RANK="0", WORLD_SIZE="2")
    os.environ["LOCAL_RANK"] = "0"
    variables = {**os.environ, "LOCAL_RANK": "1"}
    second = subprocess.Popen([sys.executable, __file__], env=variables, stdin=subprocess.PIPE)
    input()
    second.communicate(b"\n")
