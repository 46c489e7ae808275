"""Adapters from each environment library to the arrays of a `Simulator`."""
