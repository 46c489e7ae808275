"""Policies and the agents that learn them."""
