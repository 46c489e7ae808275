"""The pool of past selves, and rivals."""

import shutil

import numpy as np
import pytest

import marl
from marl.agents.policy import NetworkPolicy
from marl.errors import MarlError
from marl.runs.folder import RunFolder
from tests.helpers import assert_same_run, small_battle, stopped


def test_an_opponent_stays_for_a_whole_episode(train, monkeypatch):
    """Games end at different times here, so the first draws again while the second is under way."""
    from magent2.environments import battle_v4

    lengths, episodes, playing = iter([3, 7]), [], {}
    act = NetworkPolicy.act

    def watched(policy, view, rng):  # learners explore, so only past selves come here
        for number, rows in policy.shares(view):
            weights = policy.networks[number].get_weights()["values/bias"].tobytes()
            games = view.scene.games[view.rows][rows]
            for game, first in set(zip(games, view.first[rows], strict=True)):
                if first:
                    episodes.append(playing.setdefault(game, {}).setdefault(len(episodes), set()))
                list(playing[game].values())[-1].add(weights)
        return act(policy, view, rng)

    monkeypatch.setattr(NetworkPolicy, "act", watched)
    config = small_battle("self_play.pool_size=20", "learner.refresh_period=1")
    train(config, env=lambda **_: battle_v4.parallel_env(map_size=16, max_cycles=next(lengths)))
    assert len(set.union(*episodes)) > 3
    assert {len(opponents) for opponents in episodes} == {1}


def test_the_pool_holds_past_selves(train):
    run = train(small_battle("self_play.pool_size=4", "steps=4000"))
    state = RunFolder.open(run).checkpoints.load("state")["state"]["trainer"]
    copies = state["mapping"]["pools"]["red"]["copies"]
    assert len(np.unique([copy["weights"][0]["values/bias"] for copy in copies], axis=0)) == 4


def test_a_pool_with_no_use_is_pointed_out(train):
    with pytest.warns(UserWarning, match="self_play has no pool"):
        train(small_battle("teams.blue=random", "self_play.pool_size=3", steps=50))


def test_pool_games_without_a_pool_are_refused():
    with pytest.raises(MarlError, match="'pool_games' has no effect unless pool_size"):
        marl.load_config(None, "self_play.pool_games=2")


def test_a_presets_pool_can_be_turned_off_and_its_run_opens(train):
    run = train(small_battle("self_play.pool_size=0", steps=50))
    assert marl.load_config(run / "config.yaml").self_play.pool_size == 0


def test_rivals_play_the_last_games_on_both_sides(tmp_path, battle_run):
    class Seats(marl.Callback):
        def on_episode_end(self, event):
            state = trainer._loop._mapping.get_state()
            seen.add(tuple(list(state["players"])[seat] for seat in state["seats"].ravel()))

    seen, rivals = set(), {"rivals": [battle_run, "random"]}
    config = small_battle("env.time_limit=2", "steps=1000", self_play=rivals)
    with marl.Trainer(config, tmp_path / "run", callbacks=[Seats()]) as trainer:
        trainer.train()
    assert {seats[:2] for seats in seen} == {("red", "red")}
    names = ("rival 0 red", "rival 1 red")
    expected = {pair[::step] for pair in zip(names, ["red"] * 2, strict=True) for step in (1, -1)}
    assert {seats[2:] for seats in seen} == expected | {("red", "red")}


def test_a_league_resumes_exactly_without_its_rivals_folder(train, battle_run, tmp_path):
    rival = shutil.copytree(battle_run, tmp_path / "rival")
    league = {"rivals": [rival, "rush"], "pool_size": 2, "pool_games": 1}
    config = small_battle("env.time_limit=3", self_play=league)
    whole, broken = train(config), stopped(config, tmp_path / "broken")
    shutil.rmtree(rival)
    assert_same_run(whole, marl.resume(broken, progress=False))


@pytest.mark.parametrize(
    ("setting", "why"),
    [
        ("self_play.pool_size=1", "the pool takes every game"),
        ("teams.blue=random", "no learner plays both sides"),
    ],
)
def test_rivals_with_no_game_are_pointed_out(train, setting, why):
    with pytest.warns(UserWarning, match=f"{why}, so self_play has no rivals"):
        train(small_battle("self_play.rivals=rush", setting, steps=50))


def test_a_presets_rivals_can_be_turned_off():
    assert marl.load_config("battlefield", "self_play.rivals=[]").self_play.rival_games == 1
