"""Exploitability: how far a run's policy is from a Nash equilibrium."""
