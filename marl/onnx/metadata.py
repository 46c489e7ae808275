"""The metadata of an exported ONNX file, which tells a program how to act with the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marl.agents.policy_spec import PolicySpec
from marl.config.built_ins import is_user_code
from marl.envs.spec.conversion import MASK_KEY
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.sets import set_layout
from marl.envs.spec.teams import TeamSpec
from marl.onnx.entities import mask_name
from marl.onnx.inputs import input_name


def describe(teams: Sequence[TeamSpec], team: TeamSpec, spec: PolicySpec) -> dict[str, Any]:
    """Make the metadata of an exported policy, which says how to prepare inputs and pick actions.

    The policy belongs to `team`, and `spec` describes it. `teams` are all the game's teams. If one
    of them plays the mirror image of `team`'s side, the metadata also says how it can use the same
    policy.
    """
    network, space, frames = spec.network, team.action_space, spec.frames.count
    # In a battle, the opposing team has this one as its `twin`, and sees the game mirrored.
    mirrored = next((other for other in teams if other.twin == team.role), None)
    # An actor-critic's logits are on the scale of training's temperature, and PPO's is 1.
    kinds = ("logits", "means", "locations")
    scores = next((name for name in kinds if name in network.actor_outputs), "values")
    temperature = spec.play.temperature / (1 if scores == "values" else spec.temperature)
    scores = "means" if scores == "locations" and not temperature else scores
    scores = "action" if scores == "means" and space.is_whole and not temperature else scores
    # Only a custom algorithm's code knows which output it acts on.
    output = None if is_user_code(spec.algorithm) else scores
    return {
        "team": team.name,
        "algorithm": spec.algorithm,
        "agents": list(team.agents),
        "actions": {
            "kind": space.kind,
            "sizes": space.sizes,
            "starts": space.starts or (team.first_action,) * len(space.sizes),
            "low": space.low,
            "high": space.high,
            "shape": space.shape,
            "dtype": space.dtype,
        },
        "play": {
            "output": output,
            "temperature": temperature,
            "epsilon": spec.play.epsilon,
            "inertia": spec.inertia,
        },
        "masks": None if space.kind == "Box" else {"output": output, "key": MASK_KEY},
        "mean_action": spec.mean_action.model_dump(mode="json") if spec.mean_action else None,
        "frames": {"count": frames, "order": "oldest first", "padding": "the agent's first frame"},
        "state": {"units": network.gru_units, "first": 0.0} if network.gru_units else None,
        "sets": _sets(team.observation) if network.sets else None,
        "unpadded": {name: size._asdict() for name, size in team.unpadded.items()} or None,
        "mirror": _mirror(mirrored) if mirrored else None,
    }


def _sets(spec: ObservationSpec) -> dict[str, str | None]:
    """Map each graph input that is a set of entities to the input that masks it, or to None."""
    return {input_name(spec, each.part): mask_name(spec, each) for each in set_layout(spec).sets}


def _mirror(team: TeamSpec) -> dict[str, Any]:
    """Make the metadata that tells `team` how to play with its opponent's exported policy.

    This is for games in which two teams start on opposite sides of a map, as mirror images. `team`
    must mirror its flattened observation by computing offset + sign × observation[source], and then
    translate the policy's action with the "actions" table. The offset, sign and source arrays are
    found by mirroring, as training does, an observation whose cells are numbered.
    """
    team = team.live(None)
    numbers = np.arange(1.0, 1 + np.prod(team.observation.leaves[0].shape))
    rows = team.encode(["blank", "numbered"], [np.stack([0 * numbers, numbers])])
    offset, numbered = team.observation.unflatten(rows)["observation"].reshape(2, -1)
    moved = np.rint(numbered - offset).astype(int)
    return {
        "team": team.name,
        "source": (abs(moved) - 1).tolist(),
        "sign": np.sign(moved).tolist(),
        "offset": offset.tolist(),
        "actions": team.action_order.tolist(),
    }
