"""A user's classes, written for the second release. Stored runs name them.

Edit them only to follow an upgrade step in the changelog.
"""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box

import marl
from marl.algorithms import Experience, Exploration, Step
from marl.buffers import ReplayBuffer
from marl.trackers import Tracker
from tests.games import Toy


class Bandit(Experience):
    """Learns from each step alone."""

    batch_keys = ("action", "reward")

    def __init__(self, spec, network, inputs, cluster, rng):
        super().__init__(spec, network, inputs, cluster, rng)
        self.buffer, self.reports = ReplayBuffer(spec.replay.capacity, seed=rng), 0

    @classmethod
    def memory(cls, spec):
        return {"replay.capacity": spec.replay.capacity * spec.frame_bytes}

    def add(self, step):
        agents, _, frame, outputs, action, reward, *_ = step
        assert Step(*step).games is step.games
        assert outputs["values"].shape == (len(agents), self.network.spec.actions)
        self.buffer.add(**frame, action=action, reward=step._replace(reward=-reward).reward)

    def truncate(self, agents, frame):
        assert len(frame["observation"]) == len(agents)

    def batches(self, steps):
        (held,) = self.cluster.sum(np.array([len(self.buffer)]))
        if held >= self.spec.learner.warmup_steps:
            rows, keys, weights = self.buffer.sample(self.spec.learner.batch_size)
            own = {name: rows.pop(name) for name in self.batch_keys}
            now = self.inputs({name: column[:, None] for name, column in rows.items()})
            yield own | {"now": now, "weight": weights}, keys

    def report(self, keys, errors):
        self.reports += len(keys) == len(errors)

    def get_state(self):
        return {"buffer": self.buffer.get_state(), "reports": self.reports}

    def set_state(self, state):
        self.buffer.set_state(state["buffer"])
        self.reports = state["reports"]


class Thrifty(marl.Algorithm):
    """Learns what each action costs, and takes the cheapest."""

    experience: ClassVar = Bandit
    defaults: ClassVar = {"learner.refresh_period": 1}
    unread: ClassVar = ("learner.n_step",)
    power: int = 2

    def values(self, outputs):
        return -outputs["values"]

    def act(self, outputs, legal, exploration, rng):
        temperature, epsilon, scale, noise = exploration
        return super().act(outputs, legal, Exploration(temperature, epsilon, scale, noise), rng)

    def loss(self, backend, settings):
        pick = __import__(f"marl.{backend}", fromlist=["pick"]).pick

        def loss(online, target, batch):
            error = pick(online(batch["now"])["values"], batch["action"]) - batch["reward"]
            return error**self.power, error

        return loss


class Smoothed(marl.MeanField):
    """A moving average of the mean action, through a matrix that is learned."""

    decay: float = 0.5

    def estimate(self, crowd):
        scene, rows = crowd.scene, crowd.rows
        assert len(scene.games[rows]) == len(scene.teams[rows]) == len(crowd.observations())
        assert crowd.actions().shape == (len(scene.actions), *crowd.widths)
        average = self.decay * crowd.recall("average", crowd.widths) + crowd.mean()
        crowd.remember("average", average)
        return {"average": average + 0 * crowd.rng.random()}

    def weights(self, inputs):
        return {"mix": (*inputs["average"], 2)}

    def width(self, inputs):
        return 2

    def layer(self, backend):
        return lambda weights, inputs: inputs["average"] @ weights["mix"]

    def onnx_layer(self, graph, weights, inputs):
        return graph.op("MatMul", inputs["average"], weights["mix"])


class Diary(Tracker):
    """Writes each step that it is sent into the run's folder."""

    def open(self, config, path, run_id):
        self.file = (path / "diary.txt").open("a")
        return run_id or config.algorithm

    def send(self, steps, metrics):
        print(steps, file=self.file, flush=True)

    def close(self, failed):
        self.file.close()


class Prices(Toy):
    """Actions are not from -1 to 1, and what is seen and earned is tiny."""

    def action_space(self, agent):
        return Box(2, 12, (2,))

    def observe(self, agent):
        return super().observe(agent) * np.float32(1e-5)

    def reward(self, agent, actions):
        return 1e-9 * float(actions[agent][0] - actions[agent][1])


def torch_network(inputs, actions):
    import torch

    class Partly(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fixed = torch.nn.BatchNorm1d(3).eval()
            self.drop = torch.nn.Dropout(0.3)
            self.layer = torch.nn.Linear(3 + actions, actions + 1)

        def forward(self, rows):
            seen = self.fixed(rows["observation"][:, 0, :3, 0])
            out = self.layer(self.drop(torch.cat([seen, rows["mean_action"]], 1)))
            return {"values": out[:, :1], "logits": out[:, 1:]}

    return Partly()


def keras_network(inputs, actions):
    import keras

    rows = {name: keras.Input(shape, name=name) for name, shape in inputs.items()}
    bounded = {"kernel_regularizer": keras.regularizers.L2(100), "kernel_constraint": "non_neg"}
    return keras.Model(rows, keras.layers.Dense(actions, **bounded)(rows["mean_action"]))
