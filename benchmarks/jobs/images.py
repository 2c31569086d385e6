"""A CuPy pipeline: correlates and smooths stacks of images."""

import cupy
from cupyx.scipy import ndimage

import measured

args = measured.options(__doc__, batch_size=4, side=1024, sizes=1, rounds=3, paste="")
pool = cupy.get_default_memory_pool()
pool.set_limit(int(args.cap * measured.GiB))
exec(args.paste)
peaks = [0, 0]


def allocate(nbytes: int) -> cupy.cuda.MemoryPointer:
    memory = pool.malloc(nbytes)
    peaks[:] = max(peaks[0], pool.used_bytes()), max(peaks[1], pool.total_bytes())
    return memory


def process(side: int) -> float:
    stack = cupy.ones((args.batch_size, side, side), "float32")
    spectrum = cupy.fft.fft2(stack)
    spectrum *= cupy.conj(spectrum)
    correlation = cupy.fft.ifft2(spectrum).real
    return float(ndimage.gaussian_filter(correlation, (0, 2, 2)).max())


if not args.cap:
    cupy.cuda.set_allocator(allocate)
for number in range(args.rounds):
    process(args.side + 7 * (number % args.sizes))
measured.print_peaks(*peaks)
