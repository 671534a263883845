"""Numba kernels. They take NumPy arrays, check no bounds and know nothing of torch."""
