"""The base class of the built-in algorithms that learn from replay."""

from marl.algorithms import Algorithm


class OffPolicy(Algorithm):
    """The base class of algorithms that learn from replay, and normalise inputs and values.

    So they learn alike whatever the units of observations and rewards. Q-values stay in the units
    of the rewards. By default, sparse observations are not normalised, nor the values of a loss
    of your own, nor anything for a network of your own.
    """

    normalise_observations: bool | None = None
    normalise_returns: bool | None = None

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        wanted = self.normalise_observations
        normalises_inputs = not is_sparse if wanted is None else wanted
        inputs = ("observation", "features") if normalises_inputs else ()
        return inputs if self.normalise_returns is False else (*inputs, "values")
