"""Settles what a team's networks normalise, where that does not follow from the options alone."""

import warnings

from marl.algorithms import Algorithm, Normalising, OnPolicy
from marl.config.built_ins import is_user_code
from marl.config.schema import Config
from marl.core.specs import STATISTICS
from marl.runs.policies import SavedPolicy

INPUTS, RETURNS = "normalise_observations", "normalise_returns"


def with_normalisation(
    algorithm: Algorithm, config: Config, earlier: SavedPolicy | None
) -> Algorithm:
    """Return a copy of `algorithm` whose options say what this run's networks must normalise.

    If the run continues from the weights of an `earlier` policy, it normalises what that did. If
    not, learning from replay by default leaves the units alone for a user's network, which may read
    an index from the observation, and for a user's batches, which may not keep the statistics. It
    leaves values alone for a user's loss, whose targets may not be in the units of the rewards.
    """
    if earlier and {INPUTS, RETURNS} <= type(algorithm).model_fields.keys():
        options = _options_of(earlier)
        for name, value in options.items():
            if (
                None not in (value, asked := getattr(algorithm, name))
                and asked != value
                and config.init
            ):
                warnings.warn(
                    f"init was trained with options.{name}={str(value).lower()}, and its weights "
                    "need that, so this run keeps it",
                    stacklevel=1,
                )
        return algorithm.model_copy(update=options)
    if isinstance(algorithm, OnPolicy) or not isinstance(algorithm, Normalising):
        return algorithm
    if config.network.factory or _is_users(algorithm.experience.batches.__module__):
        return _off_by_default(algorithm, INPUTS, RETURNS)
    objective = config.learner.objective or ""
    if _is_users(objective if is_user_code(objective) else algorithm.loss.__module__):
        return _off_by_default(algorithm, RETURNS)
    return algorithm


def _off_by_default(algorithm: Algorithm, *options: str) -> Algorithm:
    return algorithm.model_copy(update={name: bool(getattr(algorithm, name)) for name in options})


def _is_users(module: str) -> bool:
    return not module.startswith("marl.")


def _options_of(policy: SavedPolicy) -> dict[str, bool | None]:
    """The options under which an algorithm normalises what the trained `policy`'s networks do."""
    names = (name.split("/") for weights in policy.subs for name in weights)
    of_subs = {keys[3] for keys in names if keys[2] == STATISTICS}  # sub/NAME/statistics/WHAT/KIND
    of_policy = policy.spec.network.normalised
    # With sparse observations, None normalises only what a critic or a mixer reads.
    inputs = True if "observation" in of_policy else None if of_subs - {"values"} else False
    if not (policy.spec.network.outputs or any(policy.subs)):  # a solver's policy has no values
        return {INPUTS: inputs}
    return {INPUTS: inputs, RETURNS: "values" in {*of_policy, *of_subs}}
