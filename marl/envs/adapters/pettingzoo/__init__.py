"""The adapter for PettingZoo's parallel environments, which speak in dicts by agent."""
