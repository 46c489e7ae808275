"""A seller who learns menus for buyers who arrive one at a time (Ravindranath et al. 2024)."""

from marl.auctions.mechanism import load_mechanism

__all__ = ["load_mechanism"]
