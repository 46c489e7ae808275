"""Utilities for cores and memory, imports, numba compilation, terminals and helper processes."""
