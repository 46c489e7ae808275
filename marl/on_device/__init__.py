"""The optional path that keeps replay, the mean action and action sampling on torch's device."""
