"""A user's own policy, right and wrong."""

from pathlib import Path

import numpy as np
import pytest

import memviz
from tests.support.tools import figures, run_python

PROGRAMS = Path(__file__).with_name("programs")


def test_a_subclass_is_named_and_recorded(host):
    class PaddedAllocator(memviz.Allocator):
        def take(self, nbytes, stream, device):
            return self.reserve(nbytes + 64, stream, device), nbytes + 64

    watch, pool = memviz.watch(), PaddedAllocator(host)
    pool.free(pool.allocate(1000))
    ledger = figures(watch, "padded")
    assert (ledger.peak_requested_bytes, ledger.peak_in_use_bytes) == (1000, 1064)


def test_overrides_of_a_built_in_pool_are_called_on_hits_too(host):
    calls = []

    class Logged(memviz.BucketPool):
        def take(self, nbytes, stream, device):
            calls.append("take")
            return super().take(nbytes, stream, device)

        def free(self, block, direct=False):
            calls.append("free")
            super().free(block, direct)

    pool = Logged(host)
    with pool.install():
        np.empty(100)
        np.empty(100)
    assert calls == ["take", "free"] * 2
    assert pool.stats().hits == 1


def test_a_policy_that_hands_out_a_live_block_is_stopped(host):
    class Forgetful(memviz.Allocator):
        address = None

        def take(self, nbytes, stream, device):
            self.address = self.address or self.reserve(1024, stream, device)
            return self.address, 1024

    pool = Forgetful(host)
    block = pool.allocate(10)
    with pytest.raises(RuntimeError, match="overlaps a live block"):
        pool.allocate(10)
    with pytest.raises(memviz.InvalidFreeError, match="wholly free"):
        pool.release(block.address, host)
    assert pool.stats().in_use_bytes == 1024


def test_a_subclass_that_skips_init_is_told_so():
    class Lazy(memviz.Allocator):
        def __init__(self):
            pass

    with pytest.raises(RuntimeError, match=r"super\(\).__init__"):
        Lazy().allocate(1)


def test_a_policy_may_use_numpy_while_installed(host):
    class Counting(memviz.Allocator):
        def take(self, nbytes, stream, device):
            return self.reserve(nbytes, stream, device), int(np.full(9, nbytes).max())

    with Counting(host).install() as pool:
        array = np.empty(100)
    assert pool.stats().in_use_bytes == array.nbytes


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt, SystemExit])
def test_an_error_inside_an_installed_policy_reaches_the_program(host, error):
    class Broken(memviz.Allocator):
        def take(self, *request):
            raise error

    def work():
        np.empty(100)
        for _ in range(1000):
            pass

    with Broken(host).install(), pytest.raises(error):
        work()


def test_off_the_main_thread_it_is_logged_once_and_numpy_goes_on():
    result = run_python(PROGRAMS / "broken_in_a_thread.py")
    assert result.stderr.count("memviz failed while") == 1
    assert "oops" in result.stderr


def test_names_get_a_suffix_only_on_a_real_clash(host):
    first, second = (memviz.BucketPool(host, name="frames") for _ in range(2))
    assert (second.name, first.name) == ("frames-2", "frames")
    first = memviz.BucketPool(host, name="frames")  # as when a cell runs again
    assert first.name == "frames"
    assert memviz.DirectAllocator(host, name="cupy").name == "cupy-2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "cuda:0"}, "device must be a CudaDevice"),
        ({"device": [memviz.HostDevice()]}, "device must be a CudaDevice"),
        ({"name": 5}, "name must be a string"),
        ({"name": ""}, "name must not be empty"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        memviz.DirectAllocator(**arguments)


def test_a_bad_stream_or_device_is_named(host):
    pool = memviz.DirectAllocator(host)
    with pytest.raises(TypeError, match=r"stream must be .* not 'main'"):
        pool.allocate(8, stream="main")
    with pytest.raises(ValueError, match="not configured for cuda:0: it is on host"):
        pool.allocate(8, device=0)
    assert pool.allocate(8, device="host").device is host


def test_an_answer_of_the_wrong_kind_names_take(host):
    class Terse(memviz.Allocator):
        def take(self, nbytes, stream, device):
            return self.reserve(nbytes, stream, device)

    with pytest.raises(TypeError, match=r"Terse.take\(\) must return \(address, size\)"):
        Terse(host).allocate(8)
