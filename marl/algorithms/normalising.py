"""The base class of algorithms that learn alike whatever the units of observations and rewards."""

from collections.abc import Sequence

from marl.algorithms import Algorithm


class Normalising(Algorithm):
    """The base class of algorithms whose networks normalise their inputs and values.

    So they learn alike whatever the units of observations and rewards. Q-values stay in the units
    of the rewards. By default, sparse observations are not normalised. Under replay, nor are the
    values of a loss of your own, nor anything for a network of your own.
    """

    normalise_observations: bool | None = None
    normalise_returns: bool | None = None

    def normalised(self, is_sparse: bool) -> tuple[str, ...]:
        is_left_alone = is_sparse and self.normalise_observations is None
        return self.normalised_among(() if is_left_alone else ("observation", "features"))

    def normalised_among(self, inputs: Sequence[str]) -> tuple[str, ...]:
        """The names that the options say to normalise, among `inputs` and the output "values".

        A sub-network, such as a critic or a mixer, can take the result as its `normalised`.
        """
        inputs = () if self.normalise_observations is False else inputs
        return (*inputs,) if self.normalise_returns is False else (*inputs, "values")
