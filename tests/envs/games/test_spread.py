"""`spread` is mpe2's `simple_spread`, and so is the benchmarks' game with flat observations."""

import numpy as np
import pytest
from mpe2 import simple_spread_v4

from experiments import batched_spread
from marl.envs import Spread
from marl.errors import MarlError


def flat(seen):
    if not isinstance(seen, dict):
        return seen
    parts = [seen["self"], seen["landmarks"], seen["others"], 0 * seen["others"]]  # no messages
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], axis=2)


@pytest.mark.parametrize("game", [Spread, batched_spread.Spread])
@pytest.mark.parametrize("agents", [3, 10])
def test_an_episode_is_mpe2s(game, agents):
    theirs, ours = simple_spread_v4.parallel_env(N=agents), game(2, agents)
    (seen, _), rng = theirs.reset(seed=7), np.random.default_rng(0)
    result = ours.reset(np.arange(2), np.array([1, 7]))["agent"]
    while theirs.agents:
        assert flat(result["observation"])[1] == pytest.approx(np.stack([*seen.values()]), abs=1e-5)
        actions = rng.integers(5, size=(2, agents))
        seen, rewards, _, truncated, _ = theirs.step(dict(zip(seen, actions[1], strict=True)))
        result = ours.step({"agent": actions})["agent"]
        assert result["reward"][1] == pytest.approx([*rewards.values()], abs=1e-5)
        assert {*truncated.values()} == {result["truncated"][1]}


@pytest.mark.parametrize(
    ("agents", "message"), [(1, "whole number from 2"), (1e7, "see each other")]
)
def test_an_impossible_team_is_refused(agents, message):
    with pytest.raises(MarlError, match=message):
        Spread(4, agents)
