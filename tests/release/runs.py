"""A small run for each kind of state, and what can be read from one through the public API."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import marl
from tests.helpers import ROOT

# With epsilon at 1 a learner's games do not depend on the last bits of a Q-value.
TINY = (
    "backend=torch overlap=false keep_checkpoints=1 steps=500 log_steps=100 env.games=2 "
    "replay.capacity=60 exploration.epsilon=1 network.view_layers=[2] network.head_layers=[4] "
    "network.mean_layers=[2] network.feature_layers=[2] learner.warmup_steps=20 "
    "learner.batch_size=8 learner.steps_per_update=16 learner.sync_period=5"
)
BATTLE = f"{TINY} env.id=battle env.kwargs.map_size=12 env.kwargs.max_cycles=7"
RICH = f"{TINY} env.id=tests.games:Rich"
PPO = (
    "backend=torch algorithm=mfppo env.id=tests.games:Rich env.games=2 keep_checkpoints=1 "
    "steps=500 log_steps=100 network.view_layers=[2] network.head_layers=[4] "
    "network.mean_layers=[2] network.feature_layers=[2] learner.batch_size=16 options.epochs=2"
)
OWN = "tests.release.own_code"
SWEEP = f"{TINY} env.id=tests.games:Toy steps=60 log_steps=30", {"learner.gamma": [0.9, 0.5]}
RUNS = {
    "pool": f"{BATTLE} self_play.pool_size=3 self_play.pool_games=2",
    "prioritized": f"{RICH} replay.prioritized=true learner.n_step=3 frames.count=2",
    "gru": f"{RICH} network.encoder=gru network.gru_units=3 network.sequence_length=2",
    "actor-critic": f"{RICH} algorithm=mfac network.sharing=none mean_action.neighbourhood=graph",
    "tensorflow": f"{RICH} backend=tensorflow network.encoder=conv network.conv_channels=[2] "
    "network.agent_id=true algorithm=iql learner.target=greedy",
    "estimator": f"{RICH} mean_action.estimator=predicted mean_action.options.units=2 "
    "mean_action.options.observation_size=2",
    "ppo": PPO,
    "box": f"{PPO} env.id={OWN}:Prices",
    "torch-module": f"{PPO} network.factory={OWN}:torch_network",
    "keras-module": f"{RICH} backend=tensorflow network.factory={OWN}:keras_network",
    "own-parts": f"{RICH} algorithm={OWN}:Thrifty mean_action.estimator={OWN}:Smoothed "
    f"trackers={OWN}:Diary evaluation.steps=50 evaluation.games=1",
    "auction": "backend=torch algorithm=fpi keep_checkpoints=1 log_steps=1 learner.batch_size=8 "
    "auction.buyers=2 auction.items=2 auction.layers=[4] auction.iterations=3 auction.episodes=16 "
    "auction.return_fit_steps=4 auction.model_fit_steps=4 auction.actor_steps=12 auction.samples=4",
}
GAMES = "tests.release.own_games"
SAC = TINY.replace("exploration.epsilon=1 ", "")
QMIX = f"{TINY} algorithm=qmix options.mixer_units=2 options.hyper_units=2"
# The other algorithms and kinds of game. Their weights stand in for their Q-values.
OTHER_GAMES = {
    "iac-ising": f"{TINY} algorithm=iac env.id=ising env.kwargs.size=3 env.kwargs.max_cycles=4",
    "ippo-mpe": f"{PPO} algorithm=ippo env.id=mpe2.simple_spread_v4 env.kwargs.max_cycles=4",
    "mappo-batched": f"{PPO} algorithm=mappo env.id={GAMES}:Raid learner.batch_size=8",
    "vdn-tuples": f"{TINY} algorithm=vdn env.id={GAMES}:Doors",
    "qmix-pair": f"{QMIX} env.id={GAMES}:Pair",
    "qmix-foraging": f"{QMIX} env.id=gymnasium:lbforaging:Foraging-8x8-2p-2f-coop-v3 "
    "env.kwargs.max_episode_steps=200 steps=380",
    "mfsac": f"{SAC} algorithm=mfsac env.id=mpe2.simple_spread_v4 env.kwargs.max_cycles=4 "
    "env.kwargs.continuous_actions=true",
    "isac-vmas": f"{SAC} algorithm=isac env.id=vmas:ball_passage env.kwargs.n_passages=19 "
    "steps=300",
    "omd-modelled": f"{PPO} algorithm=omd env.id={GAMES}:Bars env.games=1 steps=8000 "
    "log_steps=2000 learner.batch_size=256",
    "channels": f"{TINY} env.id={GAMES}:Planes network.encoder=conv network.conv_channels=[2]",
}
RUNS |= OTHER_GAMES


def load(run, backend=None):
    if run.name == "auction":
        return marl.auctions.load_mechanism(run, backend=backend)
    config = marl.load_config(run / "config.yaml")
    parts = {"network": config.network.factory, "mean_field": config.mean_action.estimator}
    return marl.load_policy(run, backend=backend, algorithm=config.algorithm, **parts)


def objects():
    first = ROOT / "tests/fixtures/release-1"
    return {"policy": load(first / "pool"), "mechanism": load(first / "auction")}


def other_results(release):
    """What is read from a sweep's folder, from RUN/best and from an export."""
    import onnx

    compared, best = marl.compare(release / "sweep"), release / "own-parts/best"
    with TemporaryDirectory() as folder:
        model = onnx.load(marl.export(release / "box", Path(folder, "policy.onnx")))
    return {
        "sweep": {
            "keys": sorted({*compared, *compared["settings"][0], *compared["beats"][0]}),
            "values": {own["label"]: own["values"] for own in compared["settings"]},
        },
        "best": {"values": values(best), "steps": marl.evaluate(best, games=1)["steps"]},
        "export": {
            "inputs": [own.name for own in model.graph.input],
            "outputs": [own.name for own in model.graph.output],
            "metadata": {own.key: json.loads(own.value) for own in model.metadata_props},
        },
    }


def backends_of(run):
    """Its own, and then any other that can take it."""
    own = "tensorflow" if run.name in ("tensorflow", "keras-module") else "torch"
    return [own] if "module" in run.name else [own, "torch" if own != "torch" else "tensorflow"]


def values(run, backend=None):
    """Q-values at a second step, so that memory and the mean action count. Or a menu's prices."""
    player, rng = load(run, backend), np.random.default_rng(0)
    if run.name == "auction":
        return [player.price(buyer, [0, 1], items) for buyer in (0, 1) for items in ([0], [0, 1])]
    if run.name in OTHER_GAMES:
        return [float(array.mean()) for array in player.get_weights().values()]

    def observe():
        if run.name == "pool":
            return {agent: rng.random((13, 13, 5)) for agent in ("blue_0", "blue_1", "red_0")}
        if run.name == "box":
            return {f"agent_{index}": 1e-5 * rng.random(2) for index in range(3)}
        images = rng.integers(256, size=(3, 5, 5, 2), dtype=np.uint8)
        return {
            f"agent_{index}": {"observation": {"image": image, "mood": 2}, "action_mask": [1] * 4}
            for index, image in enumerate(images)
        }

    infos = {f"agent_{index}": {"neighbours": ["agent_0", "agent_1"]} for index in range(3)}
    player.reset(seed=0)
    player.act(observe(), infos)
    if run.name == "box":  # whose values are too small to tell anything
        return (np.concatenate(list(player.act(observe()).values())) / 10).tolist()
    return np.concatenate(list(player.q_values(observe(), infos).values())).tolist()


def weight_names(run):
    return [] if run.name == "auction" else list(load(run).get_weights())


def flat(tree, prefix=""):
    """The leaves of a result, by their paths."""
    if not isinstance(tree, dict | list):
        return {prefix: tree}
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for key, child in children for k, v in flat(child, f"{prefix}/{key}").items()}
