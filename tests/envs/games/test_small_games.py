"""The four small games: Ising, the squeeze, congestion and the beach bar."""

import numpy as np
import pytest

import marl
from marl.envs import (
    BatchedBeachBar,
    BatchedCongestion,
    BatchedIsing,
    BatchedSqueeze,
    to_pettingzoo,
)
from tests.helpers import SMALL


def play(env, actions):
    env.reset()
    return env.step(dict(zip(env.agents, actions, strict=True)))


def test_ising_rewards_wrap_round_the_torus():
    _, rewards, _, _, infos = play(to_pettingzoo(BatchedIsing, size=4), [1] + [0] * 15)
    assert [rewards[f"agent_{site}"] for site in (0, 1, 3, 12, 5)] == [-2, 1, 1, 1, 2]
    assert set(infos["agent_0"]["neighbours"]) == {"agent_1", "agent_3", "agent_4", "agent_12"}


def test_the_squeeze_peaks_at_445():
    earned = [
        play(to_pettingzoo(BatchedSqueeze, agents=89), [last] + [5] * 88)[1]["agent_7"]
        for last in range(10)
    ]
    assert (np.argmax(earned), max(earned)) == (5, pytest.approx(423.03, abs=0.01))


def test_mfq_learns_the_true_ising_values(train):
    hot = ("exploration.temperature=3", "play.temperature=3", "env.kwargs.size=10", "overlap=false")
    run = train(marl.load_config("ising", *hot, "steps=30000", "learner.steps_per_update=50"))
    env, policy = to_pettingzoo(BatchedIsing, size=10), marl.load_policy(run)
    observations, infos = env.reset()
    policy.reset(seed=0)
    actions = policy.act(observations, infos)
    for agent, q in policy.q_values(observations, infos).items():
        ups = sum(actions[other] for other in infos[agent]["neighbours"])
        assert q == pytest.approx([2 - ups, ups - 2], abs=0.1)


@pytest.mark.parametrize("game", [BatchedCongestion, BatchedBeachBar])
def test_the_drifting_games_equilibria_cannot_be_exploited(game):
    def exploitability(choose):
        env, gains = game(1, agents=3000, max_cycles=9), []
        env.reset(np.array([0]), np.array([1]))
        (last,) = env.spot
        for _ in range(9):
            places = choose(env, last).cumsum().searchsorted((np.arange(3000) + 0.5) / 3000)
            (last,) = env.spot
            results = env.step({"agent": places[None], "regular": places[None, :2]})
            gains.append(results["agent"]["info"]["exploitability"][0])
        return np.nanmax(gains)

    assert exploitability(lambda env, last: env.equilibrium(last)[0]) < 0.02
    assert exploitability(lambda env, last: np.ones(env.places) / env.places) > 0.15


def test_the_equilibria_by_hand():
    shares, value = BatchedCongestion(1).equilibrium(0)
    assert [*shares, value] == pytest.approx([0, 0.5, 0.5, -(0.07 + 0.15)])
    shares, value = BatchedBeachBar(1, places=3, drift=0).equilibrium(1)
    assert [shares[1], value] == pytest.approx([1 / (1 + 2 / np.e), np.log(1 + 2 / np.e)])


def test_a_stored_run_that_named_a_pettingzoo_class_still_makes_its_game(train):
    run = train(marl.load_config("ising", *SMALL, "env.kwargs.size=3", steps=50))
    before = marl.evaluate(run, games=1)
    (run / "run.json").write_text('{"format": 3}')
    text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(text.replace("id: ising", "id: marl.envs:Ising"))
    assert "marl.envs:Ising" in (run / "config.yaml").read_text()
    assert marl.evaluate(run, games=1) == before
    with pytest.raises(marl.MarlError, match="did you mean 'ising'"):
        train(marl.load_config("ising", "env.id=marl.envs:Ising"))
