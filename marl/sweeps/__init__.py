"""A grid of settings over seeds, on this machine or a cluster."""
