"""Code that has no name is told apart by what it holds."""

from functools import partial

import numpy as np
import pytest

import marl
from marl.system.fingerprints import fingerprint
from tests.helpers import toy
from tests.own_parts import torch_linear, torch_loss


def scaled(scale):
    def loss(online, target, batch):
        losses, errors, _ = torch_loss(online, target, batch)
        return losses * float(np.sum(scale)), errors

    return loss


class Weighted:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self):
        return self.weight


def reading_a_global(value):
    scope = {"WIDTH": value}
    exec("make = lambda: [WIDTH for _ in range(2)]", scope)
    return scope["make"]


@pytest.mark.parametrize(
    "make",
    [
        lambda value: partial(torch_linear, width=value),
        lambda value: partial(print, {"layers": [value]}),
        scaled,
        lambda value: scaled(np.full(9, value)),
        Weighted,
        lambda value: Weighted(value).__call__,
        lambda value: lambda width=value: width,
        lambda value: (lambda: 2) if value == 2 else (lambda: 256),
        reading_a_global,
    ],
)
def test_it_changes_with_a_value_and_with_nothing_else(make):
    assert fingerprint(make(2)) == fingerprint(make(2)) != fingerprint(make(256))


def test_a_seed_is_no_setting():
    assert fingerprint(partial(dict, env_seed=1)) == fingerprint(partial(dict, env_seed=2))


def test_runs_with_other_closures_are_not_pooled(train):
    runs = [
        train(toy("Toy", steps=30, seed=seed), loss=scaled(scale))
        for seed, scale in enumerate([1, 1, 2])
    ]
    assert [len(own["runs"]) for own in marl.compare(runs)["settings"]] == [2, 1]
