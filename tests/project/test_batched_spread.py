"""The experiments' batched `simple_spread` is mpe2's."""

import numpy as np
import pytest
from mpe2 import simple_spread_v4

from experiments.batched_spread import Spread


@pytest.mark.parametrize("agents", [3, 10])
def test_an_episode_is_mpe2s(agents):
    theirs, ours, rng = (
        simple_spread_v4.parallel_env(N=agents),
        Spread(2, agents),
        np.random.default_rng(0),
    )
    seen, _ = theirs.reset(seed=7)
    own = ours.reset(np.arange(2), np.array([1, 7]))["agent"]
    while theirs.agents:
        assert own["observation"][1] == pytest.approx(np.stack([*seen.values()]), abs=1e-5)
        actions = rng.integers(5, size=(2, agents))
        seen, rewards, _, truncated, _ = theirs.step(dict(zip(seen, actions[1], strict=True)))
        own = ours.step({"agent": actions})["agent"]
        assert own["reward"][1] == pytest.approx([*rewards.values()], abs=1e-5)
        assert {*truncated.values()} == {own["truncated"][1]}
    assert theirs.state() == pytest.approx(own["observation"][1].ravel(), abs=1e-5)
