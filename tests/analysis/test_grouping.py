"""Which runs count as seeds of one setting."""

from functools import partial

import numpy as np
from PIL import Image

import marl
from tests.games import Toy
from tests.helpers import group_by_settings, toy


def test_runs_are_grouped_by_what_decides_their_result(train):
    def made(agents, seed, length=5):
        return train(toy("Toy", steps=60, seed=seed), env=partial(Toy, agents, length=length))

    few, many, more = made(2, seed=1), made(3, seed=1), made(3, seed=2)
    assert list(group_by_settings([few, many, more]).values()) == [[few], [many, more]]
    shorter, repeat = made(2, seed=2, length=3), made(2, seed=1)
    assert list(group_by_settings([few, shorter, repeat, few]).values()) == [[few], [shorter]]


def test_seeds_are_pooled_however_they_were_recorded(train):
    other = {"seed": 2, "checkpoint_seconds": 5, "keep_checkpoints": 1, "log_steps": 6}
    runs = [train(toy("Toy", steps=12)), train(toy("Toy", steps=12, **other))]
    assert group_by_settings(runs) == {"algorithm=mfq": runs}


def test_one_line_of_metrics_is_a_visible_point(train, tmp_path):
    marl.plot(train(toy("Toy", steps=30)), tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pixels = np.array(image.convert("RGB"))
    height, width, _ = pixels.shape
    middle = pixels[height // 4 : -height // 4, width // 3 : -width // 3]  # clear of the legend
    assert (middle == (31, 119, 180)).all(axis=2).sum() > 20
