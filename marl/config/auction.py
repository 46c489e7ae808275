"""The settings of a sequential auction, in which a seller offers items to one buyer at a time."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from marl.config.section import Count, Layers, Number, Positive, Section, Share, Whole, plain_word
from marl.errors import suggest

MAX_LISTED_ITEMS = 10
VALUATIONS = {
    "a": "additive",
    "b": "asymmetric",
    "c": "unit_demand",
    "d": "three_demand",
    "e": "subset",
    "f": "complements",
}


class AuctionConfig(Section):
    """The `auction` section of a config: a simulated market, and how its seller learns to price.

    Buyers arrive one at a time, and the seller offers each a list of prices for the unsold items.
    The seller learns by fitted policy iteration: it alternately fits a value network to simulated
    auctions, and improves the network that sets the prices.
    """

    buyers: Annotated[Count, Field(le=50)] = 5
    items: Annotated[Count, Field(le=50)] = 5
    valuations: str = "additive"
    menu: Literal["bundle", "entry_fee"] = "bundle"
    layers: Layers = (128, 128)
    iterations: Count = 20  # sets `steps`, when that is left out
    episodes: Annotated[Count, Field(le=16_384)] = 1024
    noise: Number = round(math.exp(-2), 4)
    noise_decay: Share = round(math.exp(-1 / 4), 4)
    td_lambda: Share = 0.95
    return_fit_steps: Whole = 50
    model_fit_steps: Whole = 200
    actor_steps: Count = 100
    samples: Annotated[Count, Field(le=4096)] = 64
    options: Annotated[Count, Field(ge=2, le=64)] = 6
    beta: Positive = 100.0

    @field_validator("valuations", mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        if not isinstance(value, str) or ":" in value:
            return value
        name = VALUATIONS.get(plain_word(value), plain_word(value))
        if name not in VALUATIONS.values():
            hint = suggest(name, VALUATIONS.values())
            raise ValueError(f"'{value}' is not A to F, a known name or module:function: {hint}")
        return name

    @model_validator(mode="after")
    def _listable(self) -> Self:
        if self.menu == "bundle" and self.items > MAX_LISTED_ITEMS:
            raise ValueError(
                f"a price for every bundle of {self.items} items is too many to list (the limit is "
                f"{MAX_LISTED_ITEMS} items); use the entry-fee form, auction.menu=entry_fee"
            )
        if self.menu == "entry_fee" and self.valuations in map(VALUATIONS.get, "cdef"):
            raise ValueError(f"an entry-fee menu needs additive buyers, not {self.valuations}")
        return self

    @property
    def iteration_steps(self) -> int:
        """The number of training steps in one iteration of the seller's training.

        An iteration simulates `episodes` auctions, and each auction takes one step for each of its
        `buyers` buyers.
        """
        return self.episodes * self.buyers
