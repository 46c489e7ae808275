"""Ties a battle network's kernels over the eight symmetries of the square.

Hidden units come in eights, one for each symmetry, so that a lesson learned facing one way holds
facing every way. Biases stay free, which lets the army know where east is. The result is an
ordinary network, since only its training differs.
"""

from functools import partial

import numpy as np
import torch

from marl.envs.adapters.magent.mirror import offsets

SQUARE = [
    np.array(axes) * signs
    for axes in ([[1, 0], [0, 1]], [[0, 1], [1, 0]])
    for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1])
]
CELLS, CHANNELS = np.argwhere(np.ones((13, 13)))[:, ::-1] - 6, 5
MOVES, ATTACKS = offsets(2, with_centre=True), offsets(1.5, with_centre=False)


def places(members: np.ndarray, symmetry: np.ndarray) -> np.ndarray:
    """Where the symmetry takes each of these points or matrices."""
    listed = members.tolist()
    return np.array([listed.index(moved) for moved in (members @ symmetry).tolist()])


def permutation(width: int, symmetry: np.ndarray) -> np.ndarray:
    """Of a view, the actions or a hidden layer, which their widths tell apart."""
    if width == len(CELLS) * CHANNELS:
        return (places(CELLS, symmetry)[:, None] * CHANNELS + np.arange(CHANNELS)).ravel()
    if width == len(MOVES) + len(ATTACKS):
        return np.concatenate([places(MOVES, symmetry), len(MOVES) + places(ATTACKS, symmetry)])
    eights = np.arange(0, width, len(SQUARE))[:, None]
    return (eights + places(np.array(SQUARE), symmetry)).ravel()


def tie(kernel: torch.Tensor) -> None:
    """Weights that start equal and get equal gradients stay equal under Adam."""
    rows, columns = kernel.shape
    images = [permutation(rows, s)[:, None] * columns + permutation(columns, s) for s in SQUARE]
    firsts, orbits = map(
        torch.from_numpy, np.unique(np.min(images, 0).ravel(), return_inverse=True)
    )
    with torch.no_grad():
        kernel.copy_(kernel.flatten()[firsts][orbits].view_as(kernel))
    kernel.register_hook(partial(_averaged, orbits=orbits, count=len(firsts)))


def _averaged(gradient: torch.Tensor, orbits: torch.Tensor, count: int) -> torch.Tensor:
    sums = gradient.new_zeros(count).scatter_add_(0, orbits, gradient.flatten())
    return sums.div_(len(SQUARE)).index_select(0, orbits).view_as(gradient)
