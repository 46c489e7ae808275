"""A rollout stores steps together and prepares its inputs once, which changes no result."""

from typing import ClassVar

import numpy as np
import pytest

from marl.algorithms import IndependentPPO, Rollouts, log_softmax_at
from tests.helpers import assert_same_run, assert_same_weights, ppo, weights_of


@pytest.mark.parametrize("algorithm", ["mfppo", "mappo"])
@pytest.mark.parametrize(
    "game", [("Mortal", "network.encoder=gru"), ("tests.games.batched:Meadow", "frames.count=2")]
)
def test_a_run_is_the_same_step_by_step(train, monkeypatch, algorithm, game):
    config = ppo(*game, algorithm=algorithm)
    run = train(config)
    monkeypatch.setattr("marl.algorithms.storing.MOST_WAITING_BYTES", 0)
    monkeypatch.setattr("marl.algorithms.rollouts.MOST_PREPARED_BYTES", 0)
    assert_same_run(run, train(config))


class Scratch(Rollouts):
    """It passes every step's rewards in one array."""

    rewards = np.zeros(100)

    def add(self, step):
        reused = self.rewards[: len(step.reward)]
        reused[:] = step.reward
        super().add(step._replace(reward=reused))


class Scratching(IndependentPPO):
    experience: ClassVar = Scratch


def test_a_subclass_may_use_its_arrays_again(train):
    config = ppo("Mortal", algorithm="ippo")
    assert_same_weights(weights_of(train(config)), weights_of(train(config, algorithm=Scratching)))


def test_a_log_probability_by_hand():
    logits = np.float32([[0, np.log(3), -np.inf], [500, 500, 0]])
    assert log_softmax_at(logits, np.array([1, 0])) == pytest.approx(np.log([0.75, 0.5]))
    for actions in ([3, 0], [-1, 0], [0]):
        with pytest.raises(ValueError, match="an action from 0 to 2 for each agent"):
            log_softmax_at(logits, np.array(actions))
