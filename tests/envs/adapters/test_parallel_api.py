"""`to_pettingzoo` gives any BatchedEnv the parallel API."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from pettingzoo.test import parallel_api_test, parallel_seed_test

import marl
from examples.batched_env import Walkers
from marl.envs import to_pettingzoo
from tests.games.batched import Meadow, MeadowDicts, Signs
from tests.games.curricula import BatchedHarder, BatchedSaved
from tests.helpers import SMALL, assert_same_run, stopped

SHIPPED = [getattr(marl.envs, name) for name in marl.envs.__all__ if name[0].isupper()]


class Lenient(Meadow):
    """PettingZoo's test ignores the masks in infos."""

    def legal(self):
        return np.ones_like(super().legal())


@pytest.mark.filterwarnings("error", "ignore:No agents present")
@pytest.mark.parametrize(
    "game",
    [*SHIPPED, Walkers, Signs, *(partial(Lenient, wolf=kind) for kind in (None, "box", "multi"))],
)
def test_pettingzoo_accepts_it(game):
    size = {"size": 3} if game is marl.envs.BatchedIsing else {"agents": 5}
    make = partial(to_pettingzoo, game, **size if game in SHIPPED else {})
    parallel_api_test(env := make(), num_cycles=300)
    assert not env.agents
    observations, _ = env.reset(seed=1)
    assert all(seen in env.observation_space(agent) for agent, seen in observations.items())
    if game in SHIPPED:
        parallel_seed_test(make, num_cycles=5)


def test_it_plays_the_game_that_was_written_as_dicts():
    ours, theirs = to_pettingzoo(Meadow(1)), MeadowDicts()
    for seed in range(5):
        (seen, infos), (true_seen, true_infos) = ours.reset(seed=seed), theirs.reset(seed)
        while theirs.agents:
            assert ours.agents == theirs.agents
            for agent in ours.agents:
                np.testing.assert_equal(seen[agent], true_seen[agent])
                np.testing.assert_equal(
                    {k: infos[agent][k] for k in true_infos[agent]}, true_infos[agent]
                )
            actions = {a: infos[a].get("action_mask", np.arange(3)).argmax() for a in ours.agents}
            seen, rewards, dead, _, infos = ours.step(actions)
            true_seen, true_rewards, true_dead, _, true_infos = theirs.step(actions)
            assert {agent: rewards[agent] for agent in actions} == true_rewards
            assert dead == true_dead
        assert not ours.agents


def test_mistakes_are_named():
    with pytest.raises(marl.MarlError, match=r"needs a marl\.BatchedEnv, not a MeadowDicts"):
        to_pettingzoo(MeadowDicts())
    with pytest.raises(marl.MarlError, match="settings with a class"):
        to_pettingzoo(Signs(1), agents=2)
    env = to_pettingzoo(Signs)
    with pytest.raises(marl.MarlError, match="reset it before stepping"):
        env.step({})
    env.reset()
    with pytest.raises(marl.MarlError, match="reader_1 has none"):
        env.step({"reader_0": 1})
    for action in (2, 0.5, "left", [0, 1]):
        with pytest.raises(marl.MarlError, match=r"reader_0 must be in Discrete\(2\)"):
            env.step(dict.fromkeys(env.agents, action))


def test_masks_fit_the_declared_spaces():
    class Masked(Signs):
        def __init__(self, games):
            super().__init__(games)
            seen = Dict({"observation": Box(0, 1, (2,)), "action_mask": MultiBinary(5)})
            self.teams = {"reader": marl.Team(4, seen, MultiDiscrete([2, 3]))}

        def reset(self, games, seeds):
            seen = {"observation": np.zeros((1, 4, 2))}
            return {"reader": {"observation": seen, "legal": np.tile([0, 1, 0, 0, 1], (1, 4, 1))}}

    env = to_pettingzoo(Masked)
    seen, infos = env.reset(seed=0)
    assert seen["reader_0"] in env.observation_space("reader_0")
    assert env.action_space("reader_0").sample(infos["reader_0"]["action_mask"]).tolist() == [1, 2]


def test_a_run_on_it_resumes_exactly_or_is_refused(train, tmp_path):
    config, saved = marl.load_config(None, *SMALL), partial(to_pettingzoo, BatchedSaved)
    run = marl.resume(stopped(config, tmp_path / "saved", env=saved), env=saved, progress=False)
    assert_same_run(run, train(config, env=saved))
    unsaved = partial(to_pettingzoo, BatchedHarder)
    with pytest.raises(marl.MarlError, match=r"keeps BatchedHarder\.episodes"):
        marl.resume(stopped(config, tmp_path / "unsaved", env=unsaved), env=unsaved)
    with pytest.raises(marl.MarlError, match="has been edited, or is other code"):
        marl.resume(run, env=unsaved, steps=2000)
