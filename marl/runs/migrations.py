"""Converts checkpoints and configs from older versions of marl, in memory, as they are read."""

from pathlib import PurePath
from typing import Any, get_args

import numpy as np

from marl.config.built_ins import VMAS_LONGER_STEPS, VMAS_STEPS
from marl.config.schema import Config
from marl.core.interfaces import State
from marl.core.specs import QuirkBefore3, QuirkBefore4, unflatten

FORAGING_STEPS = 50
FROM_REPLAY = ("mfq", "iql", "mfac", "iac", "vdn", "qmix", "mfsac", "isac")
RAW_UNITS: dict[str, Any] = {"normalise_observations": False, "normalise_returns": False}
# Before format 4, the names of these games' PettingZoo classes stood for the batched games.
PETTINGZOO_CLASSES = {
    "marl.envs:BeachBar": "beach_bar",
    "marl.envs:Congestion": "congestion",
    "marl.envs:GaussianSqueeze": "squeeze",
    "marl.envs:Ising": "ising",
}


def migrate(part: str, tree: State, version: int) -> State:
    """Convert `tree`, nested data from a checkpoint of format `version`, to the present format.

    `part` says which data it is: "result" (the trained policies) or "state" (what resuming needs).
    """
    if version == 1 and part == "result" and "policies" in tree:
        tree = tree | {"policies": {name: _policy(p) for name, p in tree["policies"].items()}}
    if version == 1 and part == "state" and "lineup" in tree["trainer"]:
        tree = tree | {"trainer": _games(tree["trainer"])}
    if version < 4:
        for policy in _policies_in(tree):
            network = policy["spec"]["network"]
            earlier = get_args(QuirkBefore3) if version < 3 else network["quirks"]
            network["quirks"] = [*earlier, *get_args(QuirkBefore4)]
    mapping = tree.get("trainer", {}).get("mapping", {})
    if isinstance(mapping.get("seats"), list):  # an older policy mapping, by players' names
        numbers = {name: number for number, name in enumerate(mapping["players"])}
        mapping["seats"] = np.array([[numbers[name] for name in row] for row in mapping["seats"]])
    return tree


def migrate_config(config: Config, version: int) -> Config:
    """Convert a config that was saved in run format `version` to the present format.

    Some environments' names and time limits meant something else in older formats. They are
    rewritten so that the config still makes the environment that the run was trained in. Learning
    from replay did not normalise, and MF-AC's actor saw no mean field, which the config is made to
    say.
    """
    if version < 4 and config.algorithm in FROM_REPLAY:
        blind = {"actor_sees_mean": False} if config.algorithm in ("mfac", "iac") else {}
        config = config.model_copy(update={"options": RAW_UNITS | blind | config.options})
    env = config.env
    library, _, game = (env.id or "").partition(":")
    if version >= 4 or library not in ("vmas", "gymnasium", "marl.envs"):
        return config
    changes: dict[str, Any] = {}
    if env.id in PETTINGZOO_CLASSES:
        changes["id"] = PETTINGZOO_CLASSES[env.id]
    elif library == "vmas":
        scenario = PurePath(game).stem if game.endswith(".py") else game  # always VMAS's own
        changes["id"] = f"vmas:{scenario}"
        if scenario in VMAS_LONGER_STEPS and not env.time_limit:
            changes["kwargs"] = {"max_steps": VMAS_STEPS} | env.kwargs
    elif "Foraging" in game and isinstance(limit := env.kwargs.get("max_episode_steps"), int):
        # The setting reached only Gymnasium's wrapper, and the game ended at its own limit.
        changes["kwargs"] = {key: x for key, x in env.kwargs.items() if key != "max_episode_steps"}
        if limit < FORAGING_STEPS:
            changes["time_limit"] = min(limit, env.time_limit or limit)
    return config.model_copy(update={"env": env.model_copy(update=changes)})


def _policies_in(tree: State) -> list[Any]:
    mapping = tree.get("trainer", {}).get("mapping", {"frozen": {}, "pools": {}})
    past = [copy for pool in mapping["pools"].values() for copy in pool["copies"]]
    results = (tree, tree.get("opponent", {}).get("saved", {}))
    groups = [result.get(key, {}) for result in results for key in ("policies", "frozen")]
    return [*(policy for group in (*groups, mapping["frozen"]) for policy in group.values()), *past]


def _games(old: State) -> State:
    lineup, pipeline = old["lineup"], old["pipeline"]
    pools = {
        name: pool | {"copies": list(map(_policy, pool["copies"]))}
        for name, pool in lineup["pools"].items()
    }
    mapping = {
        "seats": lineup["seats"],
        "players": {name: _player(player) for name, player in lineup["players"].items()},
        "frozen": {name: _policy(policy) for name, policy in lineup["frozen"].items()},
        "pools": pools,
    }
    acting, effects = pipeline["acting"], None
    if landed := pipeline["landed"]:
        weights = {
            name: unflatten({key: array.shape for key, array in acting[name].items()}, vector)
            for name, vector in landed["vectors"].items()
        }
        effects = {"errors": landed["errors"], "weights": weights, "rows": landed["tickets"]}
    group = {"learners": pipeline["learners"], "acting": acting, "effects": effects}
    return {"envs": old["arena"], "mapping": mapping, "group": group, "rng": old["rng"]}


def _player(old: State) -> State:
    if "trainees" in old:
        policy = _player(old["policy"])
        return {"steps": old["steps"], "policy": policy, "experiences": old["trainees"]}
    return old | {"memory": {}} if "stack" in old else old


def _policy(old: State) -> State:
    blueprint, network = old["blueprint"], old["blueprint"]["network"]
    widths = {
        "features": network["features"] - blueprint["agent_ids"],
        "agent_id": blueprint["agent_ids"],
        "mean_action": network["mean_actions"],
    }
    inputs = {name: [width] for name, width in widths.items() if width}
    layers = {key: value for key, value in network.items() if key.endswith(("layers", "channels"))}
    actions = network["outputs"]
    with_mean, without = ("mfac", "iac") if network["actor"] else ("mfq", "iql")
    spec = {
        "algorithm": with_mean if blueprint["mean_action"] else without,
        "network": layers
        | {
            "inputs": {"observation": network["view_shape"], **inputs},
            "actions": actions,
            "outputs": {"values": actions},
            "actor_outputs": {"logits": actions} if network["actor"] else {},
            "gru_units": network["gru_units"],
        },
    }
    kept = ("networks", "frames", "mean_action", "inertia", "play", "temperature")
    return {"spec": spec | {key: blueprint[key] for key in kept}, "weights": old["weights"]}
