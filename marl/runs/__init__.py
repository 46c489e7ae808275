"""Reads and writes the folder of a training run: its config, checkpoints and metrics.

docs/run-format.md describes the files.
"""
