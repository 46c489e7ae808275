"""Stepping games in worker processes, and deciding whether that is faster."""
