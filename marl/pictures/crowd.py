"""Draws the flow of a modelled game's crowd: as a heat map, on a grid, or as the game draws it."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from marl.analysis.figures import Size
from marl.envs.games.model import Model
from marl.envs.spec.batched import defines
from marl.equilibria.histories import sampled_histories
from marl.equilibria.passes import Flow, Strategy, push_forward
from marl.errors import MarlError, blaming

MOST_PANELS, MOST_FRAMES = 6, 100  # steps that a still picture, and an animation, shows
MOST_ROWS = 500  # of a heat map; more places are summed in neighbouring groups
MOST_CELLS = 25_000_000
BRIGHTEST = 0.99  # the quantile of the occupied cells' shares at which a grid's colours end
CANDIDATES = 32  # sampled histories of the noise, of which two are shown
SHARE = "Share of the crowd"
COLOURS = colormaps["viridis"].with_extremes(bad="0.85")
Draw = Callable[[Any, int], Any]  # draws one step on the axes, and may return what has its colours


def contrasting(model: Model, strategy: Strategy, seed: int) -> list[list[int]]:
    """The likeliest of some sampled histories, and the one in which the crowd differs most."""
    tree = sampled_histories(model, CANDIDATES, np.random.default_rng(seed))
    paths = [np.array(tree.levels[-1])]
    for _ in range(model.horizon - 1):
        paths.insert(0, tree.parents[paths[0]])
    nodes = np.array(paths).T
    crowds = push_forward(model, strategy, tree).crowd()[nodes]
    likeliest = tree.probabilities[nodes[:, -1]].argmax()
    farthest = np.abs(crowds - crowds[likeliest]).sum(axis=(1, 2, 3)).argmax()
    return [tree.noises[nodes[n]].tolist() for n in dict.fromkeys([likeliest, farthest])]


def still(model: Model, flows: Sequence[Flow]) -> Figure:
    """One figure with each of `flows` whole: a few steps of a laid-out game, and else heat maps."""
    figure, draws = Figure(layout="constrained"), [_own_drawing(model, x, flows) for x in flows]
    for part, flow, draw in zip(_parts(figure, model, flows), flows, draws, strict=True):
        if draw:
            width, height = _some_steps(part, draw, _telling_steps(flow), model.horizon)
        else:
            width, height = (_heat_maps if model.horizon > 1 else _choices)(part, flow, flows)
    figure.set_size_inches(width * len(flows) ** 0.7, height)
    return figure


def frames(model: Model, flows: Sequence[Flow]) -> Iterator[np.ndarray]:
    """An RGBA image of `flows` at each step, or at evenly spaced ones if there are many."""
    top = max(_grouped(flow.shares).max() for flow in flows)
    draws = [
        _own_drawing(model, x, flows) or partial(_profile, _grouped(x.shares), model.places, top)
        for x in flows
    ]
    for time in np.unique(np.linspace(0, model.horizon - 1, MOST_FRAMES).round().astype(int)):
        figure = Figure((3 + 3 * len(flows), 5), dpi=90, layout="constrained")
        for part, draw in zip(_parts(figure, model, flows), draws, strict=True):
            _some_steps(part, draw, [int(time)], model.horizon)
        (canvas := FigureCanvasAgg(figure)).draw()  # type: ignore[no-untyped-call]
        yield np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]


def _parts(figure: Figure, model: Model, flows: Sequence[Flow]) -> list[Any]:
    """A part of `figure` for each of `flows`, side by side, headed by its history of any noise."""
    parts = list(figure.subfigures(1, len(flows), squeeze=False)[0])
    for part, flow in zip(parts, flows if model.noises > 1 else (), strict=False):
        part.suptitle(textwrap.fill("Noise: " + " ".join(map(str, flow.tree.noises)), 50))
    return parts


def _some_steps(figure: Any, draw: Draw, times: Sequence[int], horizon: int) -> Size:
    columns = min(len(times), 3)
    rows, side = math.ceil(len(times) / columns), 3.2 if len(times) > 1 else 6.5
    for number, time in enumerate(times, 1):
        (axes := figure.add_subplot(rows, columns, number)).set_title(
            f"Step {time}" if horizon > 1 else ""
        )
        shown = draw(axes, time)
    if shown:
        figure.colorbar(shown, ax=figure.axes, label=SHARE, shrink=0.8, extend="max")
    return side * columns + 1, side * rows


def _telling_steps(flow: Flow) -> list[int]:
    """A few steps, from the first to the last, between which the crowd moves about equally far."""
    if (steps := len(flow.shares)) <= MOST_PANELS:
        return list(range(steps))
    moved = np.r_[0, np.abs(np.diff(flow.shares, axis=0)).sum(axis=1).cumsum()]
    moved += np.linspace(0, moved[-1] or 1, steps)  # time counts too, if the crowd stands still
    wanted = np.linspace(0, moved[-1], MOST_PANELS)
    return np.unique(np.interp(wanted, moved, np.arange(steps)).round().astype(int)).tolist()


def _own_drawing(model: Model, flow: Flow, flows: Sequence[Flow]) -> Draw | None:
    """The function that draws a step of `flow` as the game lays it out, or None if it does not.

    A grid's colours are on one scale for all of `flows`.
    """
    game, name = model.game, type(model.game).__name__

    def as_the_game_does(axes: Any, time: int) -> None:
        model.given(flow.tree.noises[time]).draw(axes, time, flow.crowd(time))

    if defines(game, "draw_crowd"):
        return as_the_game_does
    if not defines(game, "place_cells"):
        return None
    with blaming(f"{name}.place_cells"):
        cells = np.asarray(game.place_cells(), float)
    is_grid = (
        cells.shape == (model.places, 2) and np.isfinite(cells).all() and not (cells % 1).any()
    )
    if not is_grid or np.prod(np.ptp(cells, axis=0) + 1) > MOST_CELLS:
        raise MarlError(
            f"{name}.place_cells must return whole rows and columns, in the shape "
            f"({model.places}, 2), on a grid of at most {MOST_CELLS:,} cells"
        )
    rows, columns = (cells - cells.min(axis=0)).astype(int).T
    shape = (rows.max() + 1, columns.max() + 1)
    on_grid = partial(np.bincount, rows * shape[1] + columns, minlength=math.prod(shape))
    # A crowd that starts in one cell would leave no colours for the rest of its path.
    occupied = np.concatenate(
        [x[x > 0] for x in map(on_grid, np.vstack([x.shares for x in flows]))]
    )
    scale = Normalize(0, np.quantile(occupied, BRIGHTEST))

    def on_its_grid(axes: Any, time: int) -> Any:
        image = np.where(on_grid() > 0, on_grid(flow.shares[time]), np.nan).reshape(shape)
        axes.set(xticks=[], yticks=[])
        return axes.imshow(image, cmap=COLOURS, norm=scale)

    return on_its_grid


def _grouped(table: np.ndarray) -> np.ndarray:
    """Sum the columns of `table`, which are places, in equal groups if there are too many."""
    size = math.ceil(table.shape[1] / MOST_ROWS)
    return np.add.reduceat(table, np.arange(0, table.shape[1], size), axis=1)


def _heat_maps(figure: Any, flow: Flow, flows: Sequence[Flow]) -> Size:
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    _show(top, flow.shares, "Place", max(_grouped(x.shares).max() for x in flows))
    _show(bottom, np.einsum("tp,tpa->ta", flow.shares, flow.policy), "Action", 1)
    bottom.set_xlabel("Step")
    return 8, 6


def _choices(figure: Any, flow: Flow, flows: Sequence[Flow]) -> Size:
    most = max(_grouped(x.crowd(0).T).max() for x in flows)
    _show(axes := figure.add_subplot(), flow.crowd(0).T, "Place", most)
    axes.set_xlabel("Action")
    return 7, 5


def _show(axes: Any, table: np.ndarray, label: str, most: float) -> None:
    """Draw the shares in `table`, up to `most`, as a heat map in which its columns go up."""
    extent = (-0.5, table.shape[0] - 0.5, -0.5, table.shape[1] - 0.5)
    style = {"aspect": "auto", "origin": "lower", "cmap": COLOURS, "vmin": 0, "vmax": most}
    axes.figure.colorbar(axes.imshow(_grouped(table).T, extent=extent, **style), label=SHARE)
    axes.set_ylabel(label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _profile(shares: np.ndarray, places: int, top: float, axes: Any, time: int) -> None:
    axes.stairs(shares[time], np.linspace(-0.5, places - 0.5, shares.shape[1] + 1), fill=True)
    axes.set(xlabel="Place", ylabel=SHARE, ylim=(0, 1.05 * top))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
