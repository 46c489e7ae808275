"""A network of your own, with batch norm and dropout: python examples/custom_network.py BACKEND."""

import math
import sys

import marl

WIDTH, DROPOUT = 64, 0.1


def torch_network(inputs, actions):
    import torch
    from torch import nn

    class Gated(nn.Module):
        """The mean action decides how much of each feature of the view gets through."""

        def __init__(self):
            super().__init__()
            self.view = nn.Linear(math.prod(inputs["observation"]), WIDTH)
            self.norm = nn.BatchNorm1d(WIDTH)
            self.gate = nn.Linear(inputs["mean_action"][0], WIDTH)
            self.drop = nn.Dropout(DROPOUT)
            self.values = nn.Linear(WIDTH, actions)

        def forward(self, rows):
            seen = torch.relu(self.norm(self.view(rows["observation"].flatten(1))))
            return self.values(self.drop(seen * torch.sigmoid(self.gate(rows["mean_action"]))))

    return Gated()


def tensorflow_network(inputs, actions):
    import keras
    from keras import layers

    class Gated(keras.Model):
        def __init__(self):
            super().__init__()
            self.flatten = layers.Flatten()
            self.view = layers.Dense(WIDTH)
            self.norm = layers.BatchNormalization(epsilon=1e-5, momentum=0.9)  # torch's defaults
            self.gate = layers.Dense(WIDTH, "sigmoid")
            self.drop = layers.Dropout(DROPOUT)
            self.values = layers.Dense(actions)

        def call(self, rows):
            seen = keras.ops.relu(self.norm(self.view(self.flatten(rows["observation"]))))
            return self.values(self.drop(seen * self.gate(rows["mean_action"])))

    return Gated()


def main(backend="torch", *overrides):
    network = {"torch": torch_network, "tensorflow": tensorflow_network}[backend]
    small = ("env.kwargs.map_size=20", "steps=100_000", "overlap=false")
    config = marl.load_config("battle", *small, *overrides, backend=backend)
    run = marl.train(config, network=network)
    (result,) = marl.evaluate(run, games=4, network=network)["results"]
    print(f"{result['wins']} of 4 won against random play")


if __name__ == "__main__":
    main(*sys.argv[1:])
