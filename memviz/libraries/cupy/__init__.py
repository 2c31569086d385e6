"""CuPy: its pools, its pinned memory and its FFT plans."""
