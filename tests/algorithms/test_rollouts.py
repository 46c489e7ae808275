"""A rollout stores steps together and prepares its inputs once, which changes no result."""

import numpy as np
import pytest

from marl.algorithms import log_softmax_at
from tests.helpers import assert_same_run, ppo


@pytest.mark.parametrize("algorithm", ["mfppo", "mappo"])
@pytest.mark.parametrize(
    "game", [("Mortal", "network.encoder=gru"), ("tests.games.batched:Meadow", "frames.count=2")]
)
def test_a_run_is_the_same_step_by_step(train, monkeypatch, algorithm, game):
    config = ppo(*game, algorithm=algorithm)
    run = train(config)
    monkeypatch.setattr("marl.algorithms.rollouts.MOST_WAITING_BYTES", 0)
    monkeypatch.setattr("marl.algorithms.rollouts.MOST_PREPARED_BYTES", 0)
    assert_same_run(run, train(config))


def test_a_log_probability_by_hand():
    logits = np.float32([[0, np.log(3), -np.inf], [500, 500, 0]])
    assert log_softmax_at(logits, np.array([1, 0])) == pytest.approx(np.log([0.75, 0.5]))
    for actions in ([3, 0], [-1, 0], [0]):
        with pytest.raises(ValueError, match="an action from 0 to 2 for each agent"):
            log_softmax_at(logits, np.array(actions))
