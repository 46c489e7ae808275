"""Sweeps: training a grid of settings over several seeds, locally or on a cluster."""
