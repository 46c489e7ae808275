"""A small run for each kind of state, and what can be read from one through the public API."""

import numpy as np

import marl

# With epsilon at 1 a learner's games do not depend on the last bits of a Q-value.
TINY = (
    "backend=torch overlap=false keep_checkpoints=1 steps=500 log_steps=100 env.games=2 "
    "replay.capacity=60 exploration.epsilon=1 network.view_layers=[2] network.head_layers=[4] "
    "network.mean_layers=[2] network.feature_layers=[2] learner.warmup_steps=20 "
    "learner.batch_size=8 learner.steps_per_update=16 learner.sync_period=5"
)
BATTLE = f"{TINY} env.id=battle env.kwargs.map_size=12 env.kwargs.max_cycles=7"
RICH = f"{TINY} env.id=tests.games:Rich"
RUNS = {
    "pool": f"{BATTLE} self_play.pool_size=3 self_play.pool_games=2",
    "prioritized": f"{RICH} replay.prioritized=true learner.n_step=3 frames.count=2",
    "gru": f"{RICH} network.encoder=gru network.gru_units=3 network.sequence_length=2",
    "actor-critic": f"{RICH} algorithm=mfac network.sharing=none mean_action.neighbourhood=graph",
    "tensorflow": f"{RICH} backend=tensorflow network.encoder=conv network.conv_channels=[2] "
    "network.agent_id=true algorithm=iql learner.target=greedy",
    "estimator": f"{RICH} mean_action.estimator=predicted mean_action.options.units=2 "
    "mean_action.options.observation_size=2",
    "ppo": "backend=torch algorithm=mfppo env.id=tests.games:Rich env.games=2 keep_checkpoints=1 "
    "steps=500 log_steps=100 network.view_layers=[2] network.head_layers=[4] "
    "network.mean_layers=[2] network.feature_layers=[2] learner.batch_size=16 options.epochs=2",
    "auction": "backend=torch algorithm=fpi keep_checkpoints=1 log_steps=1 learner.batch_size=8 "
    "auction.buyers=2 auction.items=2 auction.layers=[4] auction.iterations=3 auction.episodes=16 "
    "auction.return_fit_steps=4 auction.model_fit_steps=4 auction.actor_steps=12 auction.samples=4",
}


def load(run, backend=None):
    is_auction = run.name == "auction"
    return (marl.auctions.load_mechanism if is_auction else marl.load_policy)(run, backend=backend)


def values(run, backend=None):
    """Q-values at a second step, so that memory and the mean action count. Or a menu's prices."""
    player, rng = load(run, backend), np.random.default_rng(0)
    if run.name == "auction":
        return [player.price(buyer, [0, 1], items) for buyer in (0, 1) for items in ([0], [0, 1])]

    def observe():
        if run.name == "pool":
            return {agent: rng.random((13, 13, 5)) for agent in ("blue_0", "blue_1", "red_0")}
        images = rng.integers(256, size=(3, 5, 5, 2), dtype=np.uint8)
        return {
            f"agent_{index}": {"observation": {"image": image, "mood": 2}, "action_mask": [1] * 4}
            for index, image in enumerate(images)
        }

    infos = {f"agent_{index}": {"neighbours": ["agent_0", "agent_1"]} for index in range(3)}
    player.reset(seed=0)
    player.act(observe(), infos)
    return np.concatenate(list(player.q_values(observe(), infos).values())).tolist()


def weight_names(run):
    return [] if run.name == "auction" else list(load(run).get_weights())


def flat(tree, prefix=""):
    """The leaves of a result, by their paths."""
    if not isinstance(tree, dict | list):
        return {prefix: tree}
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for key, child in children for k, v in flat(child, f"{prefix}/{key}").items()}
