"""The adapter for PettingZoo's parallel environments, which take and return dicts by agent."""
