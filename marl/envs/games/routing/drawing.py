"""Draws a road network, with each link coloured by its load."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import shortest_path

from marl.envs.games.routing.roads import Roads

PIVOTS = 100  # nodes whose distances place all the others
MOST_NAMED_NODES, MOST_NAMED_LINKS = 60, 20


def estimated_positions(roads: Roads) -> np.ndarray:
    """Place the nodes, as [nodes, 2], at distances like the numbers of links between them."""
    count, ends = len(roads.nodes), (roads.tails.astype(np.int32), roads.heads.astype(np.int32))
    graph = sparse.csr_array((np.ones(len(roads.tails)), ends), shape=(count, count))
    pivots = np.unique(np.linspace(0, count - 1, PIVOTS).astype(int))
    hops = shortest_path(graph, directed=False, unweighted=True, indices=pivots).T
    hops = np.where(np.isfinite(hops), hops, hops[np.isfinite(hops)].max() + 1)
    squares = hops**2 - (hops**2).mean(axis=0)
    first = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), False)[0][:, :2]
    first = first * hops.max() / np.ptp(first) + np.random.default_rng(0).normal(0, 0.1, (count, 2))
    # Classical scaling puts nodes with like distances on one spot. Lowering the stress parts them.
    nodes, to_pivots = np.nonzero(hops)
    pairs = np.r_[nodes, roads.tails], np.r_[pivots[to_pivots], roads.heads]
    wanted = np.r_[hops[nodes, to_pivots], np.ones(len(roads.tails))]

    def stress(flat: np.ndarray) -> tuple[float, np.ndarray]:
        spots = flat.view(complex)
        apart = spots[pairs[0]] - spots[pairs[1]]
        lengths = np.abs(apart) + 1e-9
        errors, slopes = lengths / wanted - 1, np.zeros(count, complex)
        for end, sign in zip(pairs, (2, -2), strict=True):
            np.add.at(slopes, end, sign * errors / wanted * apart / lengths)
        return errors @ errors, slopes.view(float)

    found = minimize(stress, first.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 200})
    return found.x.reshape(count, 2)


def draw_roads(axes: Any, roads: Roads, positions: np.ndarray, flows: np.ndarray) -> None:
    """Draw each link on Matplotlib's `axes`, with a colour and a width that show its flow.

    `positions` is [nodes, 2]. Traffic keeps right, so the two directions of a road lie apart.
    """
    spots = positions @ [1, 1j]
    tails, heads = spots[roads.tails], spots[roads.heads]
    size = np.ptp(positions, axis=0).max() or 1
    is_small = len(roads.nodes) <= MOST_NAMED_NODES
    # Parallel links take the next lanes out.
    order = np.argsort(roads.ends, kind="stable")
    lanes = np.empty(len(order))
    lanes[order] = np.arange(len(order)) - roads.ends[order].searchsorted(roads.ends[order])
    right = -1j * np.exp(1j * np.angle(heads - tails)) * size * (0.007 if is_small else 0.002)
    ends = np.stack([tails, heads], axis=1) + (right * (1 + 8 * lanes))[:, None]
    order, load = np.argsort(flows), flows / (flows.max() or 1)
    lines = LineCollection(
        list(np.stack([ends.real, ends.imag], axis=2)[order]),
        array=flows[order],
        clim=(0, flows.max()),
        cmap="plasma_r",
        linewidths=(1 + 3 * load[order]) * (1 if is_small else 0.5),
    )
    axes.add_collection(lines)
    axes.figure.colorbar(lines, ax=axes, label="Flow (trips)", shrink=0.8)
    if is_small:
        circle = {"boxstyle": "circle", "facecolor": "white"}
        for node, (x, y) in zip(roads.nodes, positions, strict=True):
            axes.text(x, y, str(node), ha="center", va="center", fontsize=8, bbox=circle)
    if len(flows) <= MOST_NAMED_LINKS:
        for (tail, head), flow in zip(ends, flows, strict=True):
            spot, box = 0.6 * tail + 0.4 * head, {"facecolor": "white", "linewidth": 0, "pad": 1}
            axes.text(spot.real, spot.imag, f"{round(flow, 3):g}", ha="center", bbox=box)
            behind, tip = ((x.real, x.imag) for x in tail + np.array([0.7, 0.75]) * (head - tail))
            axes.annotate("", tip, behind, arrowprops={"arrowstyle": "-|>", "color": "black"})
    axes.autoscale_view()
    axes.set_aspect("equal")
    axes.set_axis_off()
