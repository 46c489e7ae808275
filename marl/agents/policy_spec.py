"""Describes a team's policy and networks, and builds network inputs from stored observations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from marl.agents.inputs import dense_inputs, set_inputs, table_inputs
from marl.algorithms import Algorithm, SubNetwork
from marl.config.schema import FramesConfig, MeanActionConfig, NetworkConfig, PlayConfig
from marl.core.batches import Batch
from marl.core.models import ModelSpec, SubSpec
from marl.core.specs import ALIVE, NetworkSpec, Shape, Shapes, sets_in
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.sets import set_layout
from marl.errors import MarlError, blaming


@dataclass(frozen=True, kw_only=True)
class PolicySpec:
    """The settings of a policy: its algorithm, network shape, mean field and exploration.

    A saved policy is rebuilt from these settings, its weights and any user's code that they name.
    """

    algorithm: str
    options: dict[str, Any] = field(default_factory=dict)
    network: NetworkSpec
    networks: int  # one for the team, or one for each agent
    frames: FramesConfig
    mean_action: MeanActionConfig | None  # None for an algorithm without a mean field
    inertia: float
    play: PlayConfig
    temperature: float  # the exploration temperature at the end of training

    @property
    def agent_ids(self) -> int:
        """The width of the one-hot agent id that the network reads, or 0 if it reads none."""
        return self.network.widths.get("agent_id", 0)

    @property
    def team_size(self) -> int | None:
        """The size of the largest team that the policy can control, or None if there is no limit.

        There is a limit if each agent has its own network, or if the network reads a one-hot id.
        """
        size = max(self.networks, self.agent_ids)
        return size if self.networks > 1 or self.agent_ids else None

    @property
    def has_users_code(self) -> bool:
        """Whether the policy's network, algorithm or mean-field estimator is the user's code."""
        estimator = self.mean_action.estimator if self.mean_action else ""
        return bool(self.network.factory) or ":" in self.algorithm + estimator

    def dense_width(self, observation: ObservationSpec) -> int:
        """The width of the network's observation input, or 0 if that input is a sparse array.

        `observation` describes the environment's observations, including whether they are sparse.
        """
        is_sparse = observation.compact(observation.blank(1), fixed=True) is not None
        return 0 if is_sparse and not self._needs_dense else self.network.widths["observation"]

    def reads_alike(self, trained: ObservationSpec, given: ObservationSpec) -> bool:
        """Whether this policy, trained on observations laid out as `trained`, can read `given`."""
        if self.network.sets:
            return set_layout(trained).meaning() == set_layout(given).meaning()
        return trained.meaning() == given.meaning()

    @property
    def _needs_dense(self) -> bool:
        return not self.network.takes_sparse or self.frames.count > 1

    def inputs(
        self,
        observation: ObservationSpec,
        frames: Mapping[str, np.ndarray],
        fixed: bool,
        is_dense: bool = False,
    ) -> Batch:
        """Convert stored observations and mean actions into the policy network's inputs.

        `frames` holds the stored arrays by name, each [samples, recent time steps, ...], and
        `observation` says how the observations in it are compressed. They are decompressed only if
        the network needs that, or if `is_dense` is set. Set `fixed` if the result's shapes must not
        depend on the data, as for a compiled graph. Acting and training both use this method.
        """
        network, stored = self.network, frames["observation"]
        latest = (*(network.estimator_inputs or ["mean_action"]), "legal")
        inputs: Batch = {name: frames[name][:, -1] for name in latest if name in frames}
        is_recurrent, is_module = network.gru_units > 0, network.factory is not None
        # A device expands fixed codes to a whole view, which any network of one frame can read.
        is_coded = fixed and not is_recurrent and self.frames.count == 1
        is_compact = not is_dense and (is_coded or not self._needs_dense)
        compact = observation.compact(stored[:, 0], fixed) if is_compact else None
        if compact is not None:
            inputs["observation"] = compact
        elif network.table:
            inputs |= table_inputs(observation, stored, network.table)
        elif network.sets:
            inputs |= set_inputs(observation, stored, network.sets, is_recurrent, is_module, fixed)
        else:
            inputs |= dense_inputs(observation, stored, self.frames, is_recurrent, is_module)
        if self.agent_ids:
            members = frames["member"] if is_recurrent else frames["member"][:, -1]
            inputs["agent_id"] = np.float32(members[..., None] == np.arange(self.agent_ids))
        if is_recurrent:
            inputs |= {"state": frames["state"][:, 0], "present": np.float32(frames["present"])}
        return inputs

    def batch_inputs(
        self,
        model: ModelSpec,
        observation: ObservationSpec,
        fixed: bool,
        frames: Mapping[str, np.ndarray],
    ) -> Batch:
        """Convert transitions sampled from a buffer into the network inputs of a training batch.

        The result holds the policy network's inputs, and those that only training reads, such as
        the global state. `frames` holds the stored arrays by name, and `observation` says how the
        observations in it are compressed. Set `fixed` if the result's shapes must not depend on the
        data, as for a compiled graph.

        `model` describes the networks being trained. If they learn from whole teams, as in QMIX,
        the policy's inputs are [samples, agents, ...], and an extra input, `alive`, masks the dead
        agents.
        """
        shared = {name: frames[name][:, -1] for name in model.training_inputs}
        if not model.team_size:
            subs = (sub.network for sub in model.subs.values())
            is_dense = not all(net.takes_sparse for net in subs if "observation" in net.inputs)
            return self.inputs(observation, frames, fixed, is_dense and not fixed) | shared
        alive, per_agent = frames[ALIVE], frames.keys() - {ALIVE, *shared}
        rows = {
            name: frames[name].reshape(alive.size, *frames[name].shape[2:]) for name in per_agent
        }
        inputs = self.inputs(observation, rows, fixed, is_dense=True)
        by_team = {name: x.reshape(*alive.shape, *x.shape[1:]) for name, x in inputs.items()}
        return by_team | shared | {ALIVE: np.float32(alive)}


def network_spec(
    settings: NetworkConfig,
    algorithm: Algorithm,
    inputs: Shapes,
    backend: str | None,
    is_sparse: bool = False,
    table: Shape = (),
    **more: Any,
) -> NetworkSpec:
    """Return the description of a policy network: its inputs, layers and outputs.

    `inputs` gives the input shapes, and `algorithm`, whose action space must already be set,
    decides the outputs. `settings` gives the layer sizes, or names a user's own module written for
    `backend` ("torch" or "tensorflow"). `is_sparse` tells the algorithm that observations are
    sparse, so that it can choose not to normalise them. `table` has the game's numbers of steps and
    of places, if it has a model. Any further keyword arguments become fields of the result.
    """
    if settings.is_table and len(table) != 2:
        raise MarlError(
            "network.encoder=table needs a marl.MeanFieldGame that overrides neither reset nor "
            "step, whose times and places are the table's rows. No table holds a common noise"
        )
    space, actions = algorithm.space, algorithm.space.width
    sets = sets_in(inputs) if settings.reads_sets else ()
    with blaming("the algorithm"):
        outputs = dict(algorithm.outputs(actions))
        known = {*outputs, *(() if settings.is_table else inputs)}  # indices stay as they are
        algorithm_fields: dict[str, Any] = {
            "actor_outputs": dict(algorithm.actor_outputs(actions)),
            "actor_sees_mean": algorithm.actor_sees_mean_field(),
            "shared_outputs": dict(algorithm.shared_outputs(actions)),
            "normalised": _with_sets(
                [n for n in algorithm.normalised(is_sparse) if n in known], sets
            ),
        }
    module: dict[str, Any] = {
        "factory": settings.factory,
        "backend": backend,
        "options": settings.options,
    }
    return NetworkSpec(
        inputs=inputs,
        actions=actions,
        outputs=outputs,
        space=None if space.kind == "Discrete" else space,
        **algorithm_fields,
        sets=sets,
        table=table if settings.is_table else (),
        gru_units=settings.gru_units if settings.is_recurrent else 0,
        **(module if settings.factory else _layers(settings, sets)),
        is_on_policy=algorithm.experience.is_on_policy,
        **more,
    )


def model_spec(
    settings: NetworkConfig, algorithm: Algorithm, plain: ModelSpec, backend: str | None
) -> ModelSpec:
    """Return a model's description, extended with extra networks such as a critic or a mixer.

    `plain` describes the policy networks alone, and `algorithm` says which networks to add. Their
    layer sizes come from `settings`, unless the algorithm supplies its own module, written for
    `backend` ("torch" or "tensorflow").
    """
    subs = {}
    for name, sub in sub_networks_of(algorithm, plain).items():
        # A sub-network's only inputs may be features, such as a global state.
        sets = tuple(name for name in sets_in(sub.inputs) if name in plain.policy.sets)
        if sets and "observation" not in sub.inputs and not (sub.module or sub.function):
            raise MarlError(f"the sub-network '{name}' reads sets, so it needs 'observation' too")
        form: dict[str, Any] = _layers(settings, sets) | {"feature_layers": settings.view_layers}
        if settings.factory or sub.pools_team or len(sub.inputs.get("observation", ())) != 3:
            form["conv_channels"] = ()
        if sub.module:
            form = {"factory": f"'{name}'", "backend": backend}
        if sub.function:
            form = {"function_weights": dict(sub.weights or {})}
        network = NetworkSpec(
            inputs={key: tuple(shape) for key, shape in sub.inputs.items()},
            actions=plain.policy.actions,
            outputs=dict(sub.outputs),
            normalised=_with_sets(sub.normalised, sets),
            sets=sets,
            pools_team=sub.pools_team,
            is_on_policy=plain.policy.is_on_policy,
            **form,
        )
        subs[name] = SubSpec(network=network, rate=sub.rate, max_grad_norm=sub.max_grad_norm)
    return replace(plain, subs=subs)


def sub_networks_of(algorithm: Algorithm, model: ModelSpec) -> dict[str, SubNetwork]:
    """The networks that `algorithm` trains beside the policy, such as a critic or mixer, by name.

    `model` gives the shapes of the inputs that they can read. Raises a MarlError if the algorithm
    declares one wrongly.
    """
    with blaming("the algorithm's sub_networks"):
        subs = dict(algorithm.for_space(model.policy.action_space).sub_networks(model.available))
    for name, sub in subs.items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(sub, SubNetwork)):
            raise MarlError(
                f"sub_networks must map words to SubNetwork, not {name!r} to {sub!r:.60}"
            )
        if unknown := set(sub.normalised) - {*sub.inputs, *sub.outputs}:
            raise MarlError(f"the sub-network '{name}' has no '{unknown.pop()}' to normalise")
    return subs


def _with_sets(normalised: Sequence[str], sets: Sequence[str]) -> tuple[str, ...]:
    """Add `sets` to the names of what is normalised, if the rest of the observation is."""
    return tuple(dict.fromkeys([*normalised, *(sets if "observation" in normalised else ())]))


def _layers(settings: NetworkConfig, sets: Sequence[str]) -> dict[str, Any]:
    return {
        "entity_units": settings.entity_units if sets else 0,
        "entity_heads": settings.entity_heads if sets else 0,
        "conv_channels": settings.conv_channels if settings.encoder == "conv" else (),
        "view_layers": settings.view_layers,
        "feature_layers": settings.feature_layers,
        "mean_layers": settings.mean_layers,
        "head_layers": settings.head_layers,
    }
