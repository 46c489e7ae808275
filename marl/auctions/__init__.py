"""Sequential auctions, in which a seller learns what prices to offer to each arriving buyer.

The method is that of Ravindranath et al. (2024).
"""

from marl.auctions.mechanism import load_mechanism

__all__ = ["load_mechanism"]
