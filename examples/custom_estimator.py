"""An estimator of your own, with memory: python examples/custom_estimator.py BACKEND."""

import sys

import numpy as np

import marl


class Trend(marl.MeanField):
    """The neighbours' mean action, and how it differs from its moving average."""

    decay: float = 0.8  # mean_action.options.decay

    def estimate(self, crowd):
        mean = crowd.mean()
        average = crowd.recall("average", mean.shape[1:])
        crowd.remember("average", self.decay * average + (1 - self.decay) * mean)
        return np.concatenate([mean, mean - average], axis=1)


def main(backend="torch", *overrides):
    small = ("env.kwargs.map_size=20", "steps=100_000", "mean_action.neighbourhood=radius")
    config = marl.load_config("battle", *small, *overrides, backend=backend)
    run = marl.train(config, mean_field=Trend(decay=0.9))
    weights = marl.load_policy(run, mean_field=Trend).get_weights()
    print("The network's mean action is", len(weights["red/mean0/kernel"]), "wide")


if __name__ == "__main__":
    main(*sys.argv[1:])
