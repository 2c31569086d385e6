"""Fills the GPU from another library, from outside the pools and from another process."""

import sys

import memviz
from tests.support.live import empty, fails

import subprocess
import cupy
import torch


def failure(call, *args):
    watch = memviz.watch()
    assert fails((MemoryError, torch.cuda.OutOfMemoryError), call, *args)
    found = {f.kind: f for f in watch.summary().findings}
    assert (found["out_of_memory"].cause, found["out_of_memory"].capped) == ("full", False)
    return found["out_of_memory"].message, found.get("outside")


most = int(torch.cuda.mem_get_info()[0] * 0.7)
assert not memviz.watch().summary().findings

cupy.empty(most, "uint8")
message, outside = failure(empty, most)
assert "the cache of cupy holds what this needs" in message and not outside, message
cupy.get_default_memory_pool().free_all_blocks()
empty(most)
assert "Call torch.cuda.empty_cache()" in failure(cupy.empty, most, "uint8")[0]
torch.cuda.empty_cache()

unpooled = cupy.cuda.Memory(most)
message, outside = failure(empty, most)
assert "memory outside the pools fills" in message and outside.bytes > most, message
del unpooled

code = f"import cupy; kept = cupy.cuda.Memory({most}); print(flush=True); input()"
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
    other.stdout.readline()
    message, outside = failure(empty, most)
    other.kill()
assert "other processes fill the device" in message and outside.bytes > most, message
