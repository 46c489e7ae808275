"""Adapters that give each environment library, such as PettingZoo, the `Simulator` interface.

Training steps every environment through that interface, which takes and returns arrays by team.
"""
