"""The built-in estimators: a worked example of each, and a game that the plain mean cannot play."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import marl
from marl.config.schema import MeanActionConfig
from marl.core.backends import backend_function
from marl.envs.spec.teams import Scene
from marl.mean_fields import Crowd, Dirichlet, Types
from marl.mean_fields.listing import list_neighbours
from marl.mean_fields.running import RunningEstimator
from tests.games import Toy
from tests.helpers import assert_same_run, assert_same_weights, stopped, toy, weights_of


def moment(actions, teams=None, counts=(3,), **more):
    """One game, seen by its first team."""
    actions = np.array(actions)
    teams, keys = np.array(teams or [0] * len(actions)), np.arange(len(actions))
    parts = {"games": 0 * keys, "positions": None, "edges": None} | more
    parts |= {"states": None, "observations": None, "seen": None, "layouts": ()}
    scene = Scene(action_counts=counts, keys=keys, teams=teams, actions=actions, **parts)

    class View(SimpleNamespace):
        def __len__(self):
            return len(self.rows)

    return View(scene=scene, rows=keys[teams == 0], first=actions[teams == 0] < 0)


def last_estimate(estimator, *moments):
    running, rng = RunningEstimator(estimator, MeanActionConfig()), np.random.default_rng(0)
    for view in moments:
        columns = running.estimate(view, rng)
        running.commit()
    return columns


def call(backend, name, weights, inputs):
    convert = (
        __import__(backend).constant if backend == "tensorflow" else __import__(backend).tensor
    )
    tensors = ({n: convert(np.float32(x)) for n, x in own.items()} for own in (weights, inputs))
    return np.asarray(backend_function(backend, f"estimators:{name}")(*tensors))


def test_types_are_teams_with_ones_own_first():
    means = last_estimate(Types(), moment([0, 1, 2, 1, 1], [0, 0, 0, 1, 1], counts=(3, 2)))
    assert (means["type0"][0].tolist(), means["type1"][0].tolist()) == ([0, 0.5, 0.5], [0, 1])


def test_unknown_types_are_found_from_habits():
    steps = [moment([2, 2, 2, 0, 1]), moment([2, 2, 2, 1, 0]), moment([2, 2, 2, 0, 1])]
    means = last_estimate(Types(clusters=2), *steps)
    assert (means["type0"][0].tolist(), means["type1"][0].tolist()) == ([0, 0, 1], [0.5, 0.5, 0])


def test_each_type_has_a_branch(backend_name):
    weights = {"type0/0/kernel": [[1], [2]], "type0/0/bias": [1]}
    weights |= {"type1/0/kernel": [[-8], [4]], "type1/0/bias": [0]}
    inputs = {"type0": [[0.5, 0.5], [1, 0]], "type1": [[0.25, 0.75], [1, 0]]}
    assert call(backend_name, "types_layer", weights, inputs).tolist() == [[2.5, 1], [2, 0]]


def test_dirichlet_counts_from_one_and_varies_as_a_mean_of_draws_does():
    steps = [moment([-1, -1, -1]), moment([0, 1, 1]), moment([0, 1, 2])]
    running, rng = RunningEstimator(Dirichlet(), MeanActionConfig()), np.random.default_rng(0)
    for view in steps[:2]:
        running.estimate(view, rng)
        running.commit()
    drawn = np.array([running.estimate(steps[2], rng)["mean_action"][0] for _ in range(2000)])
    belief = np.array([1, 4, 2]) / 7
    assert drawn.mean(axis=0) == pytest.approx(belief, abs=0.002)
    assert drawn.var(axis=0) == pytest.approx(belief * (1 - belief) / (7 + 1) / 100, rel=0.1)


def test_the_prediction_is_fitted_to_the_mean_that_followed(backend_name):
    weights = {"hidden/kernel": [[1], [-1]], "hidden/bias": [0]}
    weights |= {"mean/kernel": [[0.5, 0]], "mean/bias": [0, 0.25]}
    inputs = {"clues": [[3, 2], [0, 1]], "last_clues": [[2, 0], [2, 0]], "known": [1, 0]}
    inputs["last_mean"] = [[0.5, 0.5]] * 2
    assert call(backend_name, "predicted_layer", weights, inputs).tolist() == [
        [0.5, 0.25],
        [0, 0.25],
    ]
    assert call(backend_name, "prediction_loss", weights, inputs).tolist() == [0.3125, 0]


def test_attention_weighs_by_query_and_key(backend_name):
    weights = {"query/kernel": [[1]], "query/bias": [0], "key/kernel": [[1]], "key/bias": [0]}
    inputs = {"own": [[np.log(3)]] * 2, "others": [[[1], [0], [9]]] * 2}
    inputs |= {"actions": [np.eye(3)] * 2, "counted": [[1, 1, 0], [0, 0, 0]]}
    mean = call(backend_name, "attention_layer", weights, inputs)
    assert mean == pytest.approx(np.array([[0.75, 0.25, 0], [0, 0, 0]]))


@given(st.integers(0, 10**6), st.sampled_from(["team", "radius", "graph"]), st.integers(1, 12))
def test_listed_neighbours_are_neighbours_and_as_many_as_there_is_room_for(seed, kind, limit):
    rng, size = np.random.default_rng(seed), 20
    games, positions = np.sort(rng.integers(2, size=size)), rng.integers(-6, 6, (size, 2)) * 1.0
    linked, together = rng.random((size, size)) < 0.4, games[:, None] == games
    given = {"positions": lambda: positions, "edges": lambda: np.argwhere(linked & together).T}
    view = moment([0] * size, games=games, **given)
    near = np.linalg.norm(positions[:, None] - positions, axis=2) <= 6
    truth = (
        together & {"team": True, "radius": near, "graph": linked}[kind] & ~np.eye(size, dtype=bool)
    )
    found = list_neighbours(MeanActionConfig(neighbourhood=kind), view.scene, view.rows, limit, rng)
    for row, own in enumerate(found):
        assert truth[row, own[own >= 0]].all()
        assert len(set(own) - {-1}) == (own >= 0).sum() == min(limit, truth[row].sum())


def test_a_crowd_of_a_hundred_thousand_needs_no_table_of_pairs():
    crowd = Crowd(moment([0, 1] * 50_000), MeanActionConfig(), {}, np.random.default_rng(0))
    assert crowd.neighbours(4).shape == (100_000, 4)
    assert Types(clusters=2).estimate(crowd)["type0"].sum() == 100_000


@pytest.mark.parametrize("name", ["types", "predicted", "attention"])
def test_their_weights_train_alike_on_both_backends(train, name):
    options = (f"mean_action.estimator={name}", "exploration.epsilon=1", "steps=600")
    first = weights_of(train(toy("Rich", *options, steps=1)))
    ours, theirs = (weights_of(train(toy("Rich", *options, backend=b))) for b in ("torch", "tf"))
    assert_same_weights(ours, theirs, 1e-4)
    assert all((ours[n] != first[n]).any() for n in ours if "mean_field" in n and "kernel" in n)


@pytest.mark.parametrize("options", ["types options.clusters=2", "dirichlet", "predicted"])
def test_their_memory_resumes_exactly(train, tmp_path, options):
    config = toy(
        "Rich", *(f"mean_action.{word}" for word in f"estimator={options}".split()), steps=500
    )
    assert_same_run(marl.resume(stopped(config, tmp_path / "a"), progress=False), train(config))


class Guess(Toy):
    """Learners earn 1 for the answer at the last step. Masks make the crowd's choices for it."""

    choices, steps, crowd, learners = 3, 2, 1, 1

    def __init__(self, exam=False):
        names = [f"agent_{n}" for n in range(self.learners)] + [
            f"crowd_{n}" for n in range(self.crowd)
        ]
        super().__init__(names, self.steps)
        self.exam = exam

    def action_space(self, agent):
        return Discrete(self.choices)

    def begin(self):
        self.answer = self.rng.integers(self.choices)

    def observe(self, agent):
        return np.array([0, self.time == self.steps - 1], np.float32)

    def info(self, agent):
        if not agent.startswith("crowd"):
            return {}
        return {"action_mask": np.eye(self.choices)[self.shown(int(agent[6:])) % self.choices]}

    def reward(self, agent, actions):
        return float(self.time == self.steps - 1 and actions[agent] == self.answer)


class Steady(Guess):
    """Two always give the answer, and four alternate between the others: the mean is uniform."""

    steps, crowd = 3, 6

    def shown(self, number):
        return self.answer + (number > 1) * (1 + (number + self.time) % 2)


class Glimpses(Guess):
    """One gives the answer twice, and then anything."""

    steps = 4

    def shown(self, number):
        return self.answer if self.time < 2 else self.rng.integers(3)


class Liars(Guess):
    """Of six teammates one knows the answer and shows it, and the others even out the mean."""

    crowd = 6

    def observe(self, agent):
        return super().observe(agent) + np.float32([agent == f"crowd_{self.knower}", 0])

    def begin(self):
        super().begin()
        self.knower = self.rng.integers(6)

    def shown(self, number):
        return self.answer + number - self.knower


class Cued(Guess):
    """The crowd shows what each cue means. The exam is on cues at which the learner had to pass."""

    choices, steps, cues, practised = 5, 8, 60, 48

    def observation_space(self, agent):
        return Box(0, 1, (self.cues,))

    def begin(self):
        self.cue = self.rng.integers(self.practised * self.exam, self.cues, self.steps + 1)

    def observe(self, agent):
        return np.eye(self.cues)[self.cue[self.time]]

    def shown(self, number):
        return self.cue[self.time] % 4

    def info(self, agent):
        passes = self.cue[self.time] >= self.practised and not self.exam
        return super().info(agent) or {"action_mask": (np.arange(5) == 4) == passes}

    def reward(self, agent, actions):
        return (actions[agent] == self.shown(0)) / (self.steps if self.exam else 1)


APART = "teams.crowd=random mean_action.all_teams=true"
TOGETHER = f"teams.all=[agent_0,{','.join(f'crowd_{n}' for n in range(6))}]"


@pytest.mark.parametrize(
    ("game", "estimator", "common"),
    [
        ("Steady", "types mean_action.options.clusters=2", f"{APART} steps=1200"),
        ("Glimpses", "dirichlet", f"{APART} steps=2000"),
        ("Liars", "attention", f"{TOGETHER} steps=12000 learner.steps_per_update=28"),
        (
            "Cued",
            "predicted",
            f"{APART} steps=1600 learner.steps_per_update=8 network.view_layers=[2]",
        ),
    ],
    ids=["types", "dirichlet", "attention", "predicted"],
)
def test_each_learns_what_the_plain_mean_cannot(train, game, estimator, common):
    learning = "env.games=8 learner.gamma=0 learner.steps_per_update=4 learner.learning_rate=0.01"
    memory = "exploration.epsilon=1 replay.capacity=6000 learner.batch_size=128"

    def score(name):
        words = f"{learning} {memory} {common} mean_action.estimator={name}".split()
        run = train(toy("Toy", f"env.id={__name__}:{game}", *words))
        episodes = marl.evaluate(run, games=60, overrides=["env.kwargs.exam=true", "env.games=20"])[
            "results"
        ][0]["episodes"]
        return np.mean([episode["agent_returns"]["agent_0"] for episode in episodes])

    own, plain = score(estimator), score("mean")
    assert own > 0.9 > 0.65 > plain, (own, plain)
