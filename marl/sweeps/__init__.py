"""Sweeps: training a grid of hyperparameters over several seeds, locally or on a cluster."""
