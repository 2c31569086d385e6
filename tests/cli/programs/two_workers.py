"""One worker uses a pool and one does not. Takes the start method and the kind of GPU."""

import memviz
import multiprocessing
import sys


def hold(nbytes, on_gpu):
    global pool, block
    if on_gpu == "faked":
        from tests.support import fake_cuda
        import pytest

        fake_cuda.patch_python_api(fake_cuda.install(), pytest.MonkeyPatch())
    device = memviz.CudaDevice(0) if on_gpu else memviz.HostDevice()
    pool = memviz.DirectAllocator(device, name="held")
    block = pool.allocate(nbytes)


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    for target, arguments in ((hold, (2, sys.argv[2])), (int, ())):
        worker = context.Process(target=target, args=arguments)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    hold(1, False)
