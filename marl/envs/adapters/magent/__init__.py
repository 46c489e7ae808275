"""The adapter for MAgent2, the library of grid-world battles with many agents.

It calls MAgent2's C++ engine directly, stores observations compactly, and flips one army's
observations and actions left to right so that one policy can play both sides.
"""
