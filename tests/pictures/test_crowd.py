"""Pictures of a modelled game's crowd."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import marl
from marl.envs import CrowdModelling, FourRooms, LeftRight, Routing
from marl.envs.games.model import Model
from marl.equilibria.exact import uniform_play
from marl.equilibria.passes import push_forward
from marl.pictures.crowd import still
from tests.envs.games.test_routing import city
from tests.games.modelled import Corridor, TwoClasses, solved


def drawn(game):
    model = Model(game)
    flow = push_forward(model, uniform_play(model))
    return still(model, [flow]), flow


def test_a_heat_map_has_time_across_and_places_up():
    figure, _ = drawn(LeftRight(1))
    assert figure.axes[0].images[0].get_array().tolist() == [[1, 0], [0, 0.5], [0, 0.5]]
    assert drawn(TwoClasses(1))[0].axes[0].images[0].get_array().tolist() == [[0.4, 0.4], [0.2, 0]]


def test_many_places_are_summed_in_groups():
    image = drawn(Corridor(1, places=5001))[0].axes[0].images[0].get_array()
    assert len(image) <= 500
    assert image.sum(axis=0).tolist() == [1, 1, 1]


def test_a_grid_shows_its_walls_and_its_crowd():
    figure, flow = drawn(FourRooms(1, horizon=9))
    last = [axes for axes in figure.axes if axes.images][-1]
    image = last.images[0].get_array()
    assert last.get_title() == "Step 8"
    assert image.mask.tolist() == [[mark == "#" for mark in row] for row in FourRooms.PLAN]
    assert image.compressed() == pytest.approx(flow.shares[-1])


def test_roads_are_coloured_by_their_flow(tmp_path):
    Routing(1).draw_crowd(axes := Figure().add_subplot(), 0, np.full((1, 3), 1 / 3))
    assert axes.collections[0].get_array().tolist() == pytest.approx([2, 2, 2, 4, 4])
    # Without positions, a square of streets is laid out with links of about one length.
    game = Routing(1, **dict(x[11:].split("=") for x in city(tmp_path)[0]))
    lines = drawn(game)[0].axes[0].collections[0].get_segments()
    lengths = np.linalg.norm(np.diff(lines, axis=1), axis=2)
    assert lengths.max() < 1.3 * lengths.min()


@pytest.mark.parametrize(
    ("preset", "more", "frames"),
    [("left-right", [], 2), ("four-rooms", ["env.kwargs.horizon=3"], 3), ("routing", [], 1)],
)
def test_render_writes_an_image_or_an_animation(tmp_path, preset, more, frames):
    run, _ = solved(preset, tmp_path, *more)
    for name, count in (("a.png", 1), ("a.gif", frames)):
        assert marl.render(run, tmp_path / name) == {"agent": str(run)}
        with Image.open(tmp_path / name) as image:
            assert image.n_frames == count


class Filmed(LeftRight):
    def render(self, game):
        return np.full((8, 8, 3), 100 * self._times[game], np.uint8)


def test_a_games_own_render_makes_its_gif(tmp_path):
    marl.render(solved(Filmed, tmp_path)[0], tmp_path / "a.gif", env=Filmed)
    with Image.open(tmp_path / "a.gif") as image:
        assert image.size == (8, 8)


def test_what_cannot_be_drawn_is_refused(tmp_path):
    run, _ = solved("crowd", tmp_path)
    with pytest.raises(marl.MarlError, match=r"must end in one of \.gif, \.png"):
        marl.render(run, tmp_path / "a.mp4")
    with pytest.raises(marl.MarlError, match="leave out --against"):
        marl.render(run, tmp_path / "a.png", "random")
    odd = type("Odd", (CrowdModelling,), {"place_cells": lambda _: np.full((10, 2), 0.5)})
    with pytest.raises(marl.MarlError, match=r"Odd\.place_cells must return whole rows"):
        marl.render(run, tmp_path / "a.png", env=odd)
