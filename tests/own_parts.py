"""A user's networks, losses, estimators and algorithms, in a module that can be imported."""

import numpy as np

import marl
from examples.custom_loss import tensorflow_loss, torch_loss
from examples.custom_network import tensorflow_network, torch_network
from marl.core.capture import capturable

NETWORKS = {"torch": torch_network, "tensorflow": tensorflow_network}
LOSSES = {"torch": torch_loss, "tensorflow": tensorflow_loss}
TUNED = {"scale": 1.0}  # a script changes this, which a second process cannot know


@capturable
def tuned_loss(online, target, batch):
    losses, errors, _ = torch_loss(online, target, batch)
    return losses * TUNED["scale"], errors


def torch_linear(inputs, actions, width=None):
    import torch

    class Linear(torch.nn.Linear):
        def forward(self, rows):
            return super().forward(rows["observation"].flatten(1))

    return Linear(int(np.prod(inputs["observation"])), width or actions)


def tensorflow_linear(inputs, actions, width=None):
    import keras

    rows = {name: keras.Input(shape, name=name) for name, shape in inputs.items()}
    flat = keras.layers.Flatten()(rows["observation"])
    return keras.Model(rows, keras.layers.Dense(width or actions)(flat))


LINEAR = {"torch": torch_linear, "tensorflow": tensorflow_linear}


class Clock(marl.MeanField):
    """Tells each agent how many steps it has taken."""

    def estimate(self, crowd):
        taken = crowd.recall("taken", (1,))
        crowd.remember("taken", taken + 1)
        return taken


class Mixed(marl.MeanField):
    """The mean action through a matrix that is learned."""

    size: int = 2

    def estimate(self, crowd):
        return {"plain": crowd.mean()}

    def weights(self, inputs):
        return {"mix": (*inputs["plain"], self.size)}

    def width(self, inputs):
        return self.size

    def layer(self, backend):
        return lambda weights, inputs: inputs["plain"] @ weights["mix"]
