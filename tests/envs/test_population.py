"""The indices of the living last until somebody dies or joins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl.core.small_arrays import groups
from marl.envs.population import Population
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.teams import TeamSpec

TEAM = TeamSpec(
    name="a", agents=("x", "y"), observation=ObservationSpec(view_shape=(1,)), actions=2
)
BOTH, SECOND = np.array([[True], [True]]), np.array([[False], [True]])


def test_a_view_keeps_its_indices_and_follows_every_change():
    def show(*keys, seen=0):
        population.show(np.array(keys), 0, np.full((len(keys), 1), seen), None)

    population = Population.of_games([TEAM], 2, list, list)
    show(0, 1, 2)
    first = population.view(BOTH)
    show(0, 1, 2, seen=7)
    again = population.view(BOTH)
    assert again.keys is first.keys
    assert (first.observations.max(), again.observations.min()) == (0, 7)
    assert population.view(SECOND).keys.tolist() == [2]
    with pytest.raises(ValueError, match="read-only"):
        again.scene.games[0] = 1
    show(2, 3)
    assert population.view(SECOND).members.tolist() == [0, 1]
    population.remove(np.array([1]))
    assert population.view(BOTH).keys.tolist() == [0, 2, 3]
    assert population.view(SECOND).rows.tolist() == [1, 2]


@given(st.lists(st.integers(0, 5)), st.booleans())
def test_groups_are_numpys(numbers, is_sorted):
    numbers = np.array(sorted(numbers) if is_sorted else numbers, np.int64)
    expected = np.unique(numbers, return_index=True, return_inverse=True)
    np.testing.assert_equal(groups(numbers), expected)
