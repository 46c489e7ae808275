"""A network with its loss and optimiser, to train on your own batches, with no environment."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from gymnasium import Space

from marl.agents.policy_spec import model_spec, network_spec
from marl.config.built_ins import is_user_code
from marl.config.layers import with_parts
from marl.config.loading import load_config
from marl.config.schema import LearnerConfig
from marl.core.actions import ActionSpace
from marl.core.backends import choose_backend, load_backend
from marl.core.batch_checks import check_batch, check_inputs, check_shapes
from marl.core.batches import Batch
from marl.core.interfaces import Learner, Model, Placement, State, Update
from marl.core.models import ModelSpec
from marl.core.seeding import seeded_globals
from marl.core.specs import ALIVE, Weights, sets_in
from marl.envs.spec.spaces import describe_actions
from marl.errors import MarlError, suggest
from marl.learners.scheduled import optimizer_of
from marl.registry import Part, Parts

_STEP = ("target", "huber_delta", "learning_rate", "sync_tau")
_ADAM = ("max_grad_norm", "adam_epsilon", "weight_decay")
_LAYERS = ("conv_channels", "view_layers", "feature_layers", "mean_layers", "head_layers")
_UNITS = ("gru_units", "entity_units", "entity_heads")
_NORMALISING = {"normalise_observations", "normalise_returns"}
_SECTIONS = {
    **{name: f"learner.{name}" for name in (*_STEP, *_ADAM)},
    **{name: f"network.{name}" for name in ("encoder", *_UNITS, *_LAYERS)},
    "network_options": "network.options",
    **{name: name for name in ("device", "threads", "options")},
}


def make_learner(
    inputs: Mapping[str, tuple[int, ...]],
    actions: Any,
    *,
    backend: str | None = None,
    seed: int = 1,
    network: Part = None,
    loss: Part = None,
    algorithm: Part = None,
    **settings: Any,
) -> "StandaloneLearner":
    """Build a network, its target network and an Adam optimiser, to train on batches of your own.

    `inputs` gives each input's shape for one sample, such as
    {"observation": (4,), "mean_action": (3,)}. It must include any input that the algorithm uses
    only in training, such as `global_state`. If the algorithm learns from whole teams, as QMIX
    does, it must also include `alive`, a mask with one entry per agent of the team. `actions` is
    the number of actions, or a Gymnasium space.

    `algorithm` defaults to "mfq", mean-field Q-learning. `loss` replaces its loss with a function
    of your own, or names a built-in algorithm whose loss to use. `network` is a function or class
    that builds your own network in place of the built-in one.

    `settings` are hyperparameters, named as in docs/configuration.md: `target`, `huber_delta`,
    `learning_rate`, `sync_tau`, `max_grad_norm`, `adam_epsilon`, `weight_decay`, the network's
    `encoder` and layer widths, `network_options`, `options`, `device` and `threads`. With
    `encoder="entities"`, an input NAME is a set of entities if there is also a NAME_present.
    Nothing is normalised unless `options` ask, and you must then set the "statistics/" weights.
    """
    if unknown := settings.keys() - _SECTIONS.keys():
        name = unknown.pop()
        why = "the batch or your loop decides it" if name in LearnerConfig.model_fields else ""
        raise MarlError(
            f"a standalone learner has no setting '{name}': {why or suggest(name, _SECTIONS)}"
        )
    keyed = {_SECTIONS[name]: value for name, value in settings.items()}
    if "huber_delta" in settings:
        keyed["learner.loss"] = "huber"
    if isinstance(loss, str) and not is_user_code(loss) and algorithm is None:
        algorithm, loss = loss, None
    config = load_config(backend=choose_backend(backend), seed=seed, **keyed)
    parts = Parts.for_new({"network": network, "loss": loss, "algorithm": algorithm})
    asked, config = set(config.options), with_parts(config, parts)
    algo = parts.algorithm(config.algorithm, config.options)
    # No buffer keeps running statistics here, and without them normalising would only clip.
    unasked = (_NORMALISING - asked) & type(algo).model_fields.keys()
    algo = algo.model_copy(update=dict.fromkeys(unasked, False))
    space = describe_actions(actions) if isinstance(actions, Space) else None
    shapes = check_shapes(inputs, space.width if space else actions, is_built_in=network is None)
    algo = algo.for_space(space or ActionSpace(sizes=(int(actions),)))
    parts.require_space(config.algorithm, algo.space, "the learner")
    if not algo.uses_mean_field:
        shapes.pop("mean_action", None)
    names = algo.inputs_for_training(has_sets=config.network.reads_sets)
    names += (ALIVE,) if algo.experience.is_joint else ()
    if missing := [name for name in names if len(shapes.get(name, ())) != 1]:
        raise MarlError(f"{config.algorithm} needs an input '{missing[0]}' of one dimension")
    extras = {name: shapes.pop(name) for name in names}
    if config.network.reads_sets and not sets_in(shapes):
        raise MarlError(
            "this encoder needs a set among the inputs, such as "
            "{'others': (9, 2), 'others_present': (9,)}"
        )
    spec = network_spec(config.network, algo, shapes, config.backend)
    plain = ModelSpec(spec, team_size=extras.pop(ALIVE, (0,))[0], training_inputs=extras)
    model = model_spec(config.network, algo, plain, config.backend)

    engine = load_backend(config.backend, Placement(device=config.device, threads=config.threads))
    code = parts.model_code(model, config.algorithm, config.options, None, engine.name)
    weights = engine.model(model, np.random.default_rng(seed), code).get_weights()
    function = parts.loss(config.algorithm, config.options, config.learner, engine.name)
    learner = engine.learner(model, weights, function, optimizer_of(config.learner), code, seed)
    needed: tuple[str, ...] = ("now",)
    if loss is None and not is_user_code(config.algorithm):
        needed += algo.experience.batch_keys
        is_soft = spec.outputs and (config.learner.target == "boltzmann" or spec.actor_outputs)
        if "next" in needed and is_soft:
            needed += ("temperature",)
    return StandaloneLearner(learner, config.learner, needed)


class StandaloneNetwork:
    """The online network of a `StandaloneLearner`, to predict with and to copy weights from."""

    def __init__(self, network: Model) -> None:
        self._network, self.spec, self.model_spec = network, network.spec, network.model_spec
        self._calls = 0

    def predict(self, inputs: Batch) -> dict[str, np.ndarray]:
        """Run the network on a batch of `inputs`, with dropout off, and return its outputs by name.

        Each output has one row per sample. For example, "values" holds the Q-values, and has the
        shape [batch size, number of actions].
        """
        self._calls += 1
        with seeded_globals(self._calls) if self.spec.factory else nullcontext():
            return self._network.members[0].predict(check_inputs(self.spec, inputs, "inputs"))

    def get_weights(self) -> Weights:
        """Copies of the network's weights, by name."""
        return self._network.get_weights()

    def set_weights(self, weights: Weights) -> None:
        """Load `weights`, which must have the names and shapes that `get_weights` gives."""
        self._network.set_weights(weights)


class StandaloneLearner:
    """A network, its target network and an optimiser, which you train on batches of your own.

    `marl.make_learner` builds one. A malformed batch raises an error before any weight changes.
    """

    def __init__(self, learner: Learner, settings: LearnerConfig, needed: tuple[str, ...]) -> None:
        self._learner, self._settings, self._needed = learner, settings, needed
        self.network = StandaloneNetwork(learner.network)

    def update(self, batch: Batch, learning_rate: float | None = None) -> Update:
        """Take one Adam step on `batch`, at `learning_rate` or by default the configured one.

        For Q-learning, `batch` has "now" and "next" (the network's inputs at the two steps),
        "action", "reward" and "discount", and "temperature" if the target is Boltzmann. The result
        has `loss`, `grad_norm`, `errors` (one per sample, such as its TD error) and the loss's
        extra `metrics`.
        """
        rate = self._settings.learning_rate.start if learning_rate is None else learning_rate
        if not 0 <= rate < np.inf:
            raise MarlError(f"learning_rate must be a finite number from 0 up, not {rate}")
        return self._learner.update(
            check_batch(self.network.model_spec, batch, self._needed), float(rate)
        )

    def sync_target(self, tau: float | None = None) -> None:
        """Move the target network's weights a fraction `tau` of the way to the online network's.

        `tau` defaults to the `sync_tau` setting, and 1 copies the weights.
        """
        tau = self._settings.sync_tau if tau is None else tau
        if not 0 <= tau <= 1:
            raise MarlError(f"tau must be from 0 to 1, not {tau}")
        self._learner.sync_target(float(tau))

    def get_state(self) -> State:
        """Return the online and target networks' weights and the optimiser's state, as arrays."""
        return self._learner.get_state()

    def set_state(self, state: State) -> None:
        """Restore the networks' weights and the optimiser's state from a result of `get_state`."""
        self._learner.set_state(state)
