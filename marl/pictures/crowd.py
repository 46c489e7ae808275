"""Draws the flow of a modelled game's crowd: as a heat map, on a grid, or as the game draws it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from marl.envs.games.model import Model, defines
from marl.equilibria.passes import Flow
from marl.errors import MarlError, blaming

MOST_PANELS, MOST_FRAMES = 6, 100  # steps that a still picture, and an animation, shows
MOST_ROWS = 500  # of a heat map; more places are summed in neighbouring groups
MOST_CELLS = 25_000_000
BRIGHTEST = 0.99  # the quantile of the occupied cells' shares at which a grid's colours end
SHARE = "Share of the crowd"
COLOURS = colormaps["viridis"].with_extremes(bad="0.85")
Draw = Callable[[Any, int], Any]  # draws one step on the axes, and may return what has its colours


def still(model: Model, flow: Flow) -> Figure:
    """One figure of the whole `flow`: a few steps of a laid-out game, and else a heat map."""
    if not (draw := _own_drawing(model, flow)):
        return _heat_map(flow) if model.horizon > 1 else _choices(flow)
    times = _telling_steps(flow)
    columns = min(len(times), 3)
    rows, side = math.ceil(len(times) / columns), 3.2 if len(times) > 1 else 6.5
    figure = Figure((side * columns + 1, side * rows), layout="constrained")
    for number, time in enumerate(times, 1):
        shown = _panel(figure.add_subplot(rows, columns, number), draw, time, model.horizon)
    if shown:
        figure.colorbar(shown, ax=figure.axes, label=SHARE, shrink=0.8, extend="max")
    return figure


def frames(model: Model, flow: Flow) -> Iterator[np.ndarray]:
    """An RGBA image of the crowd at each step of `flow`, or at evenly spaced ones if it is long."""
    draw = _own_drawing(model, flow) or partial(_profile, _grouped(flow.shares), model.places)
    for time in np.unique(np.linspace(0, model.horizon - 1, MOST_FRAMES).round().astype(int)):
        figure = Figure((6, 5), dpi=90, layout="constrained")
        if shown := _panel(figure.add_subplot(), draw, int(time), model.horizon):
            figure.colorbar(shown, label=SHARE, extend="max")
        (canvas := FigureCanvasAgg(figure)).draw()  # type: ignore[no-untyped-call]
        yield np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]


def _panel(axes: Any, draw: Draw, time: int, horizon: int) -> Any:
    axes.set_title(f"Step {time}" if horizon > 1 else "")
    return draw(axes, time)


def _telling_steps(flow: Flow) -> list[int]:
    """A few steps, from the first to the last, between which the crowd moves about equally far."""
    if (steps := len(flow.shares)) <= MOST_PANELS:
        return list(range(steps))
    moved = np.r_[0, np.abs(np.diff(flow.shares, axis=0)).sum(axis=1).cumsum()]
    moved += np.linspace(0, moved[-1] or 1, steps)  # time counts too, if the crowd stands still
    wanted = np.linspace(0, moved[-1], MOST_PANELS)
    return np.unique(np.interp(wanted, moved, np.arange(steps)).round().astype(int)).tolist()


def _own_drawing(model: Model, flow: Flow) -> Draw | None:
    """The function that draws one step as the game lays it out, or None if the game does not."""
    game, name = model.game, type(model.game).__name__

    def as_the_game_does(axes: Any, time: int) -> None:
        with blaming(f"{name}.draw_crowd"):
            game.draw_crowd(axes, time, flow.crowd(time))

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
    occupied = np.concatenate([x[x > 0] for x in map(on_grid, flow.shares)])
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


def _heat_map(flow: Flow) -> Figure:
    figure = Figure((8, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    _show(top, flow.shares, "Place")
    _show(bottom, np.einsum("tp,tpa->ta", flow.shares, flow.policy), "Action")
    bottom.set_xlabel("Step")
    return figure


def _choices(flow: Flow) -> Figure:
    figure = Figure((7, 5), layout="constrained")
    _show(axes := figure.add_subplot(), flow.crowd(0).T, "Place")
    axes.set_xlabel("Action")
    return figure


def _show(axes: Any, table: np.ndarray, label: str) -> None:
    """Draw the shares in `table` as a heat map, with its columns, named by `label`, going up."""
    extent = (-0.5, table.shape[0] - 0.5, -0.5, table.shape[1] - 0.5)
    style = {"aspect": "auto", "origin": "lower", "cmap": COLOURS, "vmin": 0}
    axes.figure.colorbar(axes.imshow(_grouped(table).T, extent=extent, **style), label=SHARE)
    axes.set_ylabel(label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _profile(shares: np.ndarray, places: int, axes: Any, time: int) -> None:
    axes.stairs(shares[time], np.linspace(-0.5, places - 0.5, shares.shape[1] + 1), fill=True)
    axes.set(xlabel="Place", ylabel=SHARE, ylim=(0, 1.05 * shares.max()))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
