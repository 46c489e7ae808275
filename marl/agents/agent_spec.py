"""Works out from a config how to build a team's learning agent: its networks and its buffers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from marl.agents.agent import Agent
from marl.agents.device import Device
from marl.agents.inputs import dense_inputs, set_inputs, set_names
from marl.agents.policy import NetworkPolicy
from marl.agents.policy_spec import PolicySpec, model_spec, network_spec
from marl.agents.training_inputs import TrainingInputs
from marl.algorithms import Algorithm, ExperienceSpec
from marl.config.built_ins import is_user_code
from marl.config.schema import Config, ExplorationConfig
from marl.core.interfaces import Model
from marl.core.models import ModelSpec
from marl.core.specs import ALIVE, TABLE_INPUTS, Quirk, Shapes
from marl.envs.spec.sets import set_layout
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError, blaming
from marl.mean_fields import MeanField
from marl.mean_fields.running import RunningEstimator


class AgentSpec(NamedTuple):
    """A description of one team's learning agent, from which the agent can be built.

    It holds the settings and array shapes of the policy, the networks and the replay or rollout
    buffer. Creating it does not import PyTorch or TensorFlow.
    """

    team: TeamSpec
    policy: PolicySpec
    experience: ExperienceSpec
    algorithm: Algorithm
    mean_field: MeanField | None
    model: ModelSpec
    training_inputs: TrainingInputs
    exploration: ExplorationConfig

    def build(
        self,
        models: Sequence[Model],
        rng: np.random.Generator,
        threads: int = 1,
        device: Device | None = None,
    ) -> Agent:
        """Build the learning agent, with a replay or rollout buffer for each of `models`.

        `models` holds the networks to act with: one model for the team, or one for each agent if
        they learn separately. `threads` CPU threads run the forward pass. With a `device`, the
        replay buffer is kept on that device (a GPU) instead of in numpy.
        """
        cluster = models[0].cluster
        fixed = cluster.fixes_shapes or device is not None
        kind = device.experience if device else self.algorithm.experience
        inputs = partial(self.policy.batch_inputs, self.model, self.team.observation, fixed)
        experiences = [kind(self.experience, model, inputs, cluster, rng) for model in models]
        networks = [network for model in models for network in model.members]
        policy = NetworkPolicy(
            self.policy, networks, self.algorithm, self.mean_field, threads, device
        )
        steps = self.experience.total_steps
        return Agent(policy, experiences, self.exploration, steps, self.training_inputs)


def agent_spec(
    config: Config,
    teams: Sequence[TeamSpec],
    index: int,
    sides: int,
    algorithm: Algorithm,
    mean_field: MeanField | None,
    quirks: tuple[Quirk, ...],
    state_width: Callable[[], int | None],
) -> AgentSpec:
    """Return a description of one team's learning agent: its policy, networks and buffers.

    The team is `teams[index]`. `sides` is 2 if the agent also plays the opposing team (self-play),
    and 1 if not. `mean_field` is the mean-field estimator, or None if the algorithm uses none.
    `state_width` is a function that returns the size of the environment's global state, called only
    if the algorithm reads that state. `quirks` lists backward-compatibility flags, with which a run
    saved by an older version of the package keeps its behaviour.
    """
    team, network, is_recurrent = teams[index], config.network, config.network.is_recurrent
    algorithm = algorithm.for_space(team.action_space)
    mean_field = None if network.is_table else mean_field
    has_sets = network.reads_sets and bool(set_layout(team.observation).sets)
    columns: Shapes = {}
    if mean_field is not None:
        estimate = RunningEstimator(mean_field, config.mean_action, has_sets=has_sets)
        columns = estimate.describe(teams, index)
    sets = set_names(team.observation, columns) if has_sets else ()
    inputs = _observed_shapes(config, team, sets)
    if network.agent_id:
        inputs["agent_id"] = (len(team.agents),)
    weights: Shapes = {}
    if mean_field is not None:
        with blaming(f"the estimator {config.mean_action.estimator}"):
            weights = dict(mean_field.weights(columns))
            inputs |= {"mean_action": (mean_field.width(columns),)} if weights else columns
        if not weights and (list(columns) != ["mean_action"] or not columns["mean_action"]):
            raise MarlError(
                f"the estimator {config.mean_action.estimator} has no weights, so it must return "
                f"one array of [rows, width], and its rows are {columns}"
            )
    is_sparse = team.observation.compact(team.observation.blank(1), fixed=True) is not None
    estimator = {"estimator_inputs": columns, "estimator_weights": weights} if weights else {}
    spec = network_spec(
        network,
        algorithm,
        inputs,
        config.backend,
        is_sparse,
        team.table,
        quirks=quirks,
        **estimator,
    )
    has_units = any(t.action_space.kind == "Box" for t in teams) and "raw_actions" not in quirks
    is_unknown = has_units and is_user_code(config.mean_action.estimator)
    is_unscaled = mean_field is not None and (is_unknown or mean_field.in_raw_units)
    if is_unscaled and not weights and "observation" in spec.normalised:
        spec = replace(spec, normalised=(*dict.fromkeys((*spec.normalised, "mean_action")),))
    policy = PolicySpec(
        algorithm=config.algorithm,
        options=config.options,
        network=spec,
        networks=1 if network.sharing == "team" else len(team.agents),
        frames=config.frames,
        mean_action=None if mean_field is None else config.mean_action,
        inertia=config.inertia,
        play=config.play,
        temperature=config.exploration.temperature.end,
    )
    is_joint = algorithm.experience.is_joint
    extras = TrainingInputs(
        algorithm.inputs_for_training(has_sets), teams, sides, state_width, is_joint
    )
    reserved = {*extras.shapes, ALIVE} if is_joint else set(extras.shapes)
    if taken := columns.keys() & reserved:
        raise MarlError(
            f"under {config.algorithm}, an estimator cannot call an input '{taken.pop()}'"
        )
    model = ModelSpec(
        spec,
        members=policy.networks if is_joint else 1,
        team_size=len(team.agents) if is_joint else 0,
        training_inputs=extras.shapes,
    )
    floats = sum(map(math.prod, columns.values())) + policy.network.gru_units
    experience = ExperienceSpec(
        algorithm=algorithm,
        learner=config.learner,
        replay=config.replay,
        temperature=config.exploration.temperature,
        total_steps=config.steps,
        history=network.sequence_length if is_recurrent else config.frames.count,
        frame_bytes=team.observation.blank(1).nbytes + 4 * floats + team.actions,
        agents=config.env.games * sides * len(team.agents),
        networks=policy.networks // model.members,
        team_size=len(team.agents),
        training_inputs=extras.shapes,
    )
    model = model_spec(network, algorithm, model, config.backend)
    return AgentSpec(
        team, policy, experience, algorithm, mean_field, model, extras, config.exploration
    )


def _observed_shapes(config: Config, team: TeamSpec, sets: Sequence[str]) -> Shapes:
    """The shape of each network input that is made from one observation of an agent of `team`.

    `sets` names the inputs that are sets of entities, if the network reads any.
    """
    spec, network = team.observation, config.network
    if network.is_table:
        return dict(TABLE_INPUTS)
    blank, kind = (
        spec.blank(config.frames.count)[None],
        (network.is_recurrent, bool(network.factory)),
    )
    if sets:
        seen = set_inputs(spec, blank, sets, *kind, fixed=True)
    elif spec.has_sequences:
        raise MarlError(
            f"{team.name}'s observation has a Sequence, whose length varies; "
            "set network.encoder=entities"
        )
    else:
        seen = dense_inputs(spec, blank, config.frames, *kind)
    return {name: array.shape[1 + network.is_recurrent :] for name, array in seen.items()}
