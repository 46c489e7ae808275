import numpy as np
import pytest
import supersuit
from magent2.environments import battle_v4
from magent2.environments.battle import battle
from magent2.environments.combined_arms import combined_arms

import marl
from marl.agents.scripted import Random
from marl.envs.adapters.factory import GameFactory
from marl.envs.adapters.magent import codes
from marl.envs.adapters.magent.rush import Rush
from marl.envs.adapters.magent.wrapped import WrappedMAgentGame
from marl.envs.adapters.pettingzoo.simulator import PettingZooSimulator, TimeStep
from marl.envs.spec.teams import spans_of
from marl.envs.vector import VectorEnv
from marl.errors import MarlError
from tests.helpers import SMALL, small_battle, step_all

STAY, EAST, WEST = 6, 7, 5
GAMES = {
    "battle": {"map_size": 16},
    "battlefield": {"map_size": 46},
    "combined_arms": {"map_size": 16},
    "adversarial_pursuit": {"map_size": 20},
    "tiger_deer": {"map_size": 20},
    "gather": {},
}


def games_of(name="battle", games=1, **kwargs):
    return GameFactory(marl.load_config(env={"id": name, "kwargs": kwargs}).env, {}).open(games)


def wrapped(env):
    return PettingZooSimulator([WrappedMAgentGame(env)])


def reset(game, seed):
    return reports_of(game.reset(np.array([0]), np.array([seed])))


def step(game, actions):
    spans = zip(game.specs, spans_of(game.specs), strict=True)
    return reports_of(step_all(game, {team.name: actions[None, span] for team, span in spans}))


def reports_of(arrays):
    """For each team, what the first game says about its living."""
    fields = "observation", "reward", "terminated", "truncated"
    return [
        TimeStep(np.flatnonzero(own["alive"]), *(own[field][own["alive"]] for field in fields))
        for own in arrays.values()
    ]


def survivors(game):
    return game.survivors(np.array([0]))[0].tolist()


def wrapper_observation(spec, stored):
    """A stored row laid out as the PettingZoo wrapper does, with features in every cell."""
    rows = spec.decode(stored)
    view = rows[:, : spec.view_size].reshape(-1, *spec.view_shape)
    features = rows[:, None, None, spec.view_size :] * np.ones((*view.shape[:3], 1))
    return np.concatenate([view, features], axis=3).reshape(len(rows), -1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in GAMES),
        ("battle", {"minimap_mode": True}),
        ("battle", {"extra_features": True}),
        ("battle", {"minimap_mode": True, "extra_features": True}),
    ],
)
def test_both_adapters_give_the_same_transitions(name, options):
    kwargs = GAMES[name] | options | {"max_cycles": 30 if name == "gather" else 150}
    fast, general = games_of(name, **kwargs), wrapped(env := games_of(name, **kwargs).envs[0])
    rng, deaths = np.random.default_rng(0), 0
    choices = np.concatenate([[team.actions] * len(team.agents) for team in fast.specs])
    ours, theirs = reset(fast, 5), reset(general, 5)
    while True:
        for team, our, their in zip(fast.specs, ours, theirs, strict=True):
            for field in ("members", "rewards", "terminated"):
                np.testing.assert_array_equal(getattr(our, field), getattr(their, field))
            alive = ~our.terminated  # nothing else is read of the others
            np.testing.assert_array_equal(our.truncated[alive], their.truncated[alive])
            if alive.any():
                seen = wrapper_observation(team.observation, team.mirror(our.observations[alive]))
                assert np.abs(seen - their.observations[alive]).max() < 1e-5
            deaths += our.terminated.sum()
        if not env.agents:
            break
        np.testing.assert_array_equal(fast.positions(), general.positions())
        actions = rng.integers(choices)
        parts = np.split(actions, np.cumsum([len(team.agents) for team in fast.specs])[:-1])
        unmirrored = [team.action_order[own] for team, own in zip(fast.specs, parts, strict=True)]
        ours, theirs = step(fast, actions), step(general, np.concatenate(unmirrored))
    assert survivors(fast) == survivors(general)
    assert deaths or name not in ("combined_arms", "tiger_deer")


def test_the_compact_code_keeps_every_health_level_and_both_decodings_agree():
    spec = games_of(map_size=12).specs[0].observation
    cells = np.zeros((2 * 169, 5), np.float32)
    cells[:101, 1], cells[:101, 2] = 1, np.arange(101) / 100
    cells[101:202, 3], cells[101:202, 4] = 1, np.arange(101) / 100 + 5e-7
    cells[-1, 0] = 1
    rows = cells.reshape(2, -1)
    stored = spec.blank(2)
    codes.encode_cells(cells.ravel(), tuple(codes.weights(5, 100)), stored.ravel())
    assert stored.nbytes == 2 * 169
    np.testing.assert_allclose(spec.decode(stored), rows, atol=1e-6)
    sparse, dense = spec.compact(stored, fixed=False), np.zeros_like(rows)
    dense[np.repeat([0, 1], np.diff(sparse.offsets)), sparse.columns] = sparse.values
    np.testing.assert_array_equal(dense, spec.decode(stored))


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_blue_takes_its_own_actions_on_the_first_step(is_wrapped):
    game = games_of(map_size=16)
    game = wrapped(supersuit.dtype_v0(game.envs[0], np.float32)) if is_wrapped else game
    reset(game, 3)
    before = game.positions()
    step(game, np.repeat([STAY, WEST if is_wrapped else EAST], 6))  # unwrapped, it has a mirror
    np.testing.assert_array_equal(game.positions() - before, [[0, 0]] * 6 + [[-1, 0]] * 6)


def test_a_subclass_is_corrected_as_its_parent_is_and_keeps_its_own_step():
    class Generous(battle._parallel_env):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, dict.fromkeys(rewards, 7), *rest

    rewards = battle.default_reward_args
    env = Generous(16, False, rewards, 9, False)
    game = GameFactory(marl.Config().env, {}, lambda: env).open(1)
    reset(game, 3)
    engine, blue = env.env, env.handles[1]
    before = engine.get_pos(blue)
    reports = step(game, np.repeat([STAY, WEST], 6))
    np.testing.assert_array_equal(engine.get_pos(blue) - before, [[-1, 0]] * 6)
    np.testing.assert_array_equal(game.positions()[6:], engine.get_pos(blue))
    assert reports[1].rewards.tolist() == [7] * 6


def deploy(monkeypatch, *places):
    """Where each unit type of battle or combined_arms starts."""

    def generate_map(env):
        for handle, own in zip(env.handles, places, strict=True):
            env.env.add_agents(handle, "custom", pos=own)

    for module in (battle, combined_arms):
        monkeypatch.setattr(module._parallel_env, "generate_map", generate_map)


def test_combined_arms_ends_when_one_unit_type_is_wiped_out(monkeypatch):
    deploy(monkeypatch, [[5, 5]], [[1, 1]], [[12, 12]], [[6, 5]])
    game, stay, strike_east = games_of("combined_arms", map_size=16), [2, 6], 7
    reports = reset(game, 1)
    while not any(report.terminated.any() for report in reports):
        reports = step(game, np.array([strike_east, stay[1], *stay]))
    assert all(report.terminated.all() for report in reports)
    assert survivors(game) == [1, 1, 1, 0]


def test_combined_arms_is_won_by_the_larger_army(monkeypatch, train):
    counts = {1: 1, 3: 4, 12: 2, 14: 1}  # by column: red has fewer melee units, and more in all
    deploy(monkeypatch, *([[x, 2 * y + 1] for y in range(n)] for x, n in counts.items()))
    env = {"id": "combined_arms", "kwargs": {"map_size": 16, "max_cycles": 1}}
    run = train(marl.load_config(None, *SMALL, steps=1, env=env))
    result = marl.evaluate(run, games=3)["results"][0]
    assert [result[key] for key in ("wins_as_red", "wins", "losses")] == [2, 2, 1]
    assert result["own_survivors"] == pytest.approx((5 + 5 + 3) / 3)


@pytest.mark.parametrize("action", [-1, 21, 100_000, 2**32 + 3])
def test_an_invalid_action_is_an_error_and_not_a_signal(action):
    game = games_of(map_size=12)
    reset(game, 1)
    with pytest.raises(MarlError, match="from 0 to 20"):
        step(game, np.array([EAST, EAST, action, action]))
    before = game.positions()
    step(game, np.full(4, STAY))  # red's moves were not queued
    np.testing.assert_array_equal(game.positions(), before)


@pytest.mark.parametrize("general", [False, True])
def test_stepping_a_finished_game_is_an_error_and_not_a_signal(general):
    game = games_of(map_size=12, max_cycles=1)
    game = wrapped(game.envs[0]) if general else game
    reset(game, 1)
    step(game, np.full(4, STAY))
    with pytest.raises(MarlError, match="reset it"):
        step(game, np.full(4, STAY))


@pytest.mark.parametrize("size", [6, 11, 10**6, "big", "20", 20.5])
def test_an_impossible_map_is_refused(size):
    with pytest.raises(MarlError, match=f"map_size must be from 12 .* not {size!r}"):
        games_of(map_size=size)


@pytest.mark.parametrize(("size", "minimap"), [(12, False), (13, True), (21, False)])
def test_twenty_battles_with_wipe_outs(size, minimap):
    games = games_of(games=4, map_size=size, max_cycles=100, minimap_mode=minimap)
    rng, episodes = np.random.default_rng(0), []
    envs, players = (
        VectorEnv(games, rng),
        (Rush(games.specs[0]), Random(games.specs[1])),
    )
    while len(episodes) < 20:
        views = [envs.view(np.tile(np.arange(2) == team, (4, 1))) for team in range(2)]
        assert all(np.isfinite(view.observations).all() for view in views)
        envs.step([(v, player.act(v, rng)) for v, player in zip(views, players, strict=True)])
        if ended := envs.settle():
            episodes += ended.survivors.tolist()
            envs.restart(ended.games)
    wipe_outs = [red for red, blue in episodes if blue == 0]
    assert len(wipe_outs) >= 10
    assert all(wipe_outs)


def test_the_battle_mirror_is_the_known_permutation():
    expected = (0, 3, 2, 1, 8, 7, 6, 5, 4, 11, 10, 9, 12, 15, 14, 13, 17, 16, 20, 19, 18)
    assert games_of(map_size=12).specs[1].mirrored_actions == expected


@pytest.mark.parametrize("name", ["battle", "combined_arms"])
def test_twins_in_mirrored_places_see_and_do_the_same(name, monkeypatch):
    half = 1 if name == "battle" else 2
    deploy(monkeypatch, *([[x, 8 + y]] for x in (7, 9) for y in range(half)))
    game = games_of(name, map_size=17, extra_features=True)
    for action in range(max(team.actions for team in game.specs)):
        own = [action % team.actions for team in game.specs[:half]]
        reset(game, 2)
        reports = step(game, np.array(own * 2))
        if 8 in game.positions()[:, 0]:
            continue  # both wanted the middle column, and the first to move got it
        for index in range(half):
            team, twin = game.specs[half + index], reports[half + index]
            seen = twin.observations
            ids = np.s_[team.observation.view_size : team.observation.view_size + 10]
            np.testing.assert_array_equal(
                *(np.delete(rows, ids, 1) for rows in (seen, reports[index].observations))
            )


def test_the_mirror_turns_the_minimap_and_positions_round_on_each_games_own_map(monkeypatch):
    def generate_map(env):
        engine, size = env.env, env.map_size
        for handle, xs in zip(env.handles, ([2, 9], [size - 3, size - 10]), strict=True):
            engine.add_agents(handle, "custom", pos=[[x, 5] for x in xs])

    monkeypatch.setattr(battle._parallel_env, "generate_map", generate_map)
    envs = (battle_v4.parallel_env(map_size=size, minimap_mode=True) for size in (26, 40))
    games = GameFactory(marl.Config().env, {}, lambda: next(envs)).open(2)
    for chosen in (np.array([0, 1]), np.array([1])):
        red, blue = (own["observation"] for own in games.reset(chosen, chosen + 2).values())
        np.testing.assert_allclose(blue, red, atol=1e-6)


def test_more_agents_than_a_game_was_made_with_are_an_error_and_not_a_signal(monkeypatch):
    game = games_of(map_size=12)
    deploy(monkeypatch, [[1, y] for y in range(1, 9)], [[5, 5]])
    with pytest.raises(MarlError, match="other agents"):
        reset(game, 1)


def test_a_loaded_policy_takes_the_dead_out_of_a_steps_observations(train):
    env = battle_v4.parallel_env(map_size=16)
    policy = marl.load_policy(
        train(small_battle("mean_action.neighbourhood=radius", steps=50)), env
    )
    observations, _ = env.reset(seed=1)
    env.agents.remove("red_1")
    assert list(policy.act(observations)) == env.agents


def test_one_policy_plays_both_sides_of_any_map(battle_run):
    env = battle_v4.parallel_env(map_size=45)
    observations, _ = env.reset(seed=1)
    policy = marl.load_policy(battle_run, env=env)
    policy.reset(seed=0)
    view = observations["red_80"]
    q = policy.q_values({"red_80": view, "blue_80": view[:, ::-1]})
    assert q["blue_80"][[WEST, EAST]] == pytest.approx(q["red_80"][[EAST, WEST]])
    assert q["red_80"][EAST] != pytest.approx(q["red_80"][WEST])
    assert list(policy.act(observations)) == env.agents


def test_in_a_loop_of_ones_own_each_side_takes_its_own_first_actions(battle_run):
    def places(mends):
        env = battle_v4.parallel_env(map_size=16)
        observations, infos = env.reset(seed=1)
        policy = marl.load_policy(battle_run, env=env)
        policy.reset(seed=0)
        actions = policy.act(observations, infos)
        if mends:
            env.team_sizes = [env.env.get_num(handle) for handle in env.handles]
        env.step(actions)
        return [env.env.get_pos(handle).tolist() for handle in env.handles]

    assert places(mends=False) == places(mends=True)
