"""A saved run keeps the teams and the reading of observations that it was trained with.

The expected figures are those of the release that wrote the fixture.
"""

import shutil

import pytest
from gymnasium.spaces import Box, Dict
from pydantic import TypeAdapter

import marl
from marl.envs.spec.observations import ObservationSpec
from marl.errors import MarlError
from marl.runs.policies import SavedPolicies
from tests.helpers import ROOT, game_from, read_one, toy
from tests.odd_games import Sense, Traffic, pixels

RUN = ROOT / "tests/fixtures/format-1-traffic"
pytestmark = pytest.mark.filterwarnings("ignore:.*forced to fit")


def first_q_values(run):
    q = marl.load_policy(run).q_values(Traffic().reset()[0])
    return [q[agent][0] for agent in (("car", 1), "bus_0", "tram_0")]


def teams_of(factory, saved):
    return game_from(factory, saved).teams


def test_it_gives_the_same_q_values_and_says_what_it_forces_to_fit():
    with pytest.warns(UserWarning, match="forced to fit") as caught:
        assert first_q_values(RUN) == pytest.approx([19.420366, 14.781, -0.282094], rel=1e-5)
    assert "(3, 2, 2)" in str(caught[0].message)


def test_its_game_has_its_teams_at_any_size():
    saved = SavedPolicies.load(RUN).teams
    assert teams_of(Traffic, saved) == saved
    *cars, buses = teams_of(lambda: Traffic(buses=3, trams=0), saved)
    assert tuple(cars) == saved[:2]
    assert (buses.agents, buses.observation) == (("bus_0", "bus_1", "bus_2"), saved[2].observation)


def test_one_saved_team_leaves_the_others_and_their_order_alone():
    old_buses, fresh = SavedPolicies.load(RUN).teams[2], teams_of(Traffic, ())
    assert teams_of(Traffic, [old_buses]) == (fresh[0], old_buses, fresh[2])
    assert old_buses != fresh[1]


def test_its_reading_is_not_forced_on_another_space():
    class Floats(Traffic):
        def observation_space(self, agent):
            return Dict(front=Box(0, 1, (2, 2, 1)), rear=pixels(2, 2, 1))

    saved = SavedPolicies.load(RUN)
    with pytest.raises(MarlError, match="other observations"):
        saved.for_team(teams_of(Floats, saved.teams)[1])


def test_its_enum_and_tuple_keys_are_found():
    parts = [{"path": [key], "shape": [1]} for key in (1, "nose", ["hand", 1])]
    spec = TypeAdapter(ObservationSpec).validate_python({"view_shape": [3], "parts": parts})
    seen = {("hand", 1): [3], Sense.SMELL: [2], Sense.SIGHT: [1]}
    assert read_one(spec, seen).tolist() == [[1, 2, 3]]


def test_it_evaluates_to_the_same_returns():
    teams = marl.evaluate(RUN, games=2)["results"][0]["teams"]
    returns = {name: team["return"] for name, team in teams.items()}
    assert returns == {"('car', 0)": 4, "('car', 1)": 0, "bus": 0, "tram": 4}


def test_it_resumes_to_the_same_q_values(tmp_path):
    run = marl.resume(shutil.copytree(RUN, tmp_path / "run"), steps=65, progress=False)
    assert first_q_values(run) == pytest.approx([19.335129, 14.359151, -0.283944], rel=1e-4)


def test_it_plays_in_a_new_runs_game_as_a_frozen_team_and_as_an_opponent(train):
    def factory():
        return Traffic(trams=0)

    run = train(toy("Toy", steps=40, teams={"bus": str(RUN)}), env=factory)
    assert SavedPolicies.load(run).teams[1] == SavedPolicies.load(RUN).teams[2]
    assert list(marl.evaluate(run, env=factory, games=1)["results"][0]["teams"]) == ["car"]

    class Buses(Traffic):
        def __init__(self):
            super().__init__(trams=0)
            del self.possible_agents[:2]

    rival = train(toy("Toy", steps=40), env=Buses)
    result = marl.evaluate(rival, [RUN], env=Buses, games=1)["results"][0]
    assert result["teams"]["bus"]["opponent_return"] == 0
