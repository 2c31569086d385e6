"""Numba's device memory."""
