"""Environments as arrays over living agents."""
