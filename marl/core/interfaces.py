"""The interfaces that a backend (PyTorch or TensorFlow) and a training loop implement.

Data passes through them as numpy arrays, never as a framework's tensors.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from marl.core.batches import Batch
from marl.core.models import ModelCode, ModelSpec
from marl.core.specs import NetworkCode, NetworkSpec, OptimizerSpec, Weights

# Nested dicts whose leaves are arrays or JSON values: what a checkpoint can hold.
State = dict[str, Any]
# (online, target, batch) -> the loss and the error of each row, and perhaps a dict of metrics.
Loss = Callable[..., Any]


class Network(Protocol):
    """The interface of a PyTorch or TensorFlow network that is used for acting.

    It maps inputs to outputs, such as Q-values or logits, with dropout off. Sampling an action from
    those is left to the caller.
    """

    spec: NetworkSpec

    @property
    def cluster(self) -> "Cluster": ...

    def predict(self, inputs: Batch) -> dict[str, np.ndarray]: ...

    def get_weights(self) -> Weights:
        """Copies of all the network's weights and buffers, by name."""

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None: ...


class PolicyNetwork(Network, Protocol):
    """The interface of a policy's network, whose weights can also be read without a copy.

    `host_weights` has the built-in layers' current weights as numpy arrays, which must not be
    changed. It is None if they are kept elsewhere, as on a GPU.
    """

    @property
    def host_weights(self) -> Weights | None: ...


class Model(Protocol):
    """The interface of all the networks that are trained together on one loss.

    They are the policy's, and any "sub-networks" that only training uses, such as a central critic.
    """

    spec: NetworkSpec  # of a policy network
    model_spec: ModelSpec
    capturable: bool  # whether all its code is built in, or marked as `capturable`

    @property
    def members(self) -> Sequence[PolicyNetwork]:
        """The policy networks: one that the agents share, or one for each agent of a team."""

    @property
    def cluster(self) -> "Cluster": ...

    def predict(self, inputs: Batch, sub: str | None = None) -> dict[str, np.ndarray]:
        """Run the policy network on `inputs`, and return its outputs by name, each [batch, size].

        If `sub` is given, run the training-only network of that name instead, such as a critic.
        """

    def get_weights(self) -> Weights: ...

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None: ...


class Update(NamedTuple):
    """What one gradient step reports: its loss, gradient norm, per-example errors and metrics."""

    loss: float  # the weighted mean over every replica's rows
    grad_norm: float  # before clipping
    errors: np.ndarray  # one for each of this process's rows, in order
    metrics: dict[str, float]  # the mean of each extra metric that the loss returns

    @classmethod
    def of(cls, report: np.ndarray, names: list[str]) -> "Update":
        """Build an `Update` from `report`, the flat vector that a gradient step returns.

        It holds, in order, the gradient norm, the loss, one value for each metric in `names`, and
        each example's error, such as its TD error.
        """
        norm, loss, *means = report[: 2 + len(names)].tolist()
        return cls(loss, norm, report[2 + len(names) :], dict(zip(names, means, strict=True)))


class Learner(Protocol):
    """The interface of the object that makes gradient updates, in PyTorch or TensorFlow.

    It holds the online and target networks, and trains the online ones with Adam on a loss that
    gives one value per example.
    """

    @property
    def network(self) -> Model: ...

    def update(self, batch: Batch, learning_rate: float) -> Update:
        """Take one gradient step on the mean loss, with examples weighted by `batch["weight"]`."""

    def submit(self, batch: Batch, learning_rate: float) -> Callable[[], Update]:
        """Start one gradient step without waiting for the device.

        Returns a function that waits for the step and gives its `Update`.
        """

    def set_statistics(self, statistics: Weights) -> None:
        """Give the online and target networks new running means and scales, as weights by name."""

    def sync_target(self, tau: float) -> None:
        """Polyak update: move the target network a fraction `tau` of the way to the online one."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


class Cluster(Protocol):
    """The processes that train together. A lone process is a cluster of one."""

    rank: int
    size: int
    is_on_cpu: bool
    fixes_shapes: bool  # whether it compiles a graph for each batch size: see `Placement.captures`

    def on_device(self) -> AbstractContextManager[None]:
        """A context in which the framework uses this run's device and settings, such as threads.

        The previous settings are restored on exit.
        """

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` over all processes. Every process must call this at the same point."""

    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a backend computes: the device, and how many threads and data-parallel replicas."""

    device: str = "auto"
    threads: int | None = None  # None leaves the framework's own setting alone
    replicas: int = 1  # devices on this machine
    distributed: bool = False  # whether to join the cluster that the environment variables describe
    captures: bool = False  # whether one GPU runs CUDA graphs, or code that XLA has compiled
    timeout: float = 60.0  # seconds to wait for another process


_NO_CODE, _NO_MODEL_CODE = NetworkCode(), ModelCode()


class Backend:
    """PyTorch or TensorFlow behind one interface, which builds networks and their trainers.

    Its attribute `cluster` is the group of processes that train together.
    """

    def __init__(
        self,
        name: str,
        cluster: Cluster,
        network: Callable[..., PolicyNetwork],
        model: Callable[..., Model],
        learner: Callable[..., Learner],
    ) -> None:
        self.name, self.cluster = name, cluster
        self._network, self._model, self._learner = network, model, learner

    def network(
        self,
        spec: NetworkSpec,
        weights: Weights | np.random.Generator,
        code: NetworkCode = _NO_CODE,
    ) -> PolicyNetwork:
        """Build the network that `spec` describes, for acting.

        `weights` is its weights, or a generator from which to sample initial ones. `code` holds any
        functions that `spec` refers to, such as one that builds a user's own module.
        """
        return self._network(spec, weights, code, self.cluster)

    def model(self, spec: ModelSpec, rng: np.random.Generator, code: ModelCode) -> Model:
        """Build the policy networks and training-only networks, such as a critic, in `spec`.

        Initial weights are sampled from `rng`. `code` holds any functions that `spec` refers to,
        such as one that builds a user's own module.
        """
        return self._model(spec, rng, code, partial(self._network, cluster=self.cluster))

    def learner(
        self,
        spec: ModelSpec,
        weights: Weights,
        loss: Loss,
        optimizer: OptimizerSpec,
        code: ModelCode = _NO_MODEL_CODE,
        seed: int = 0,
        threads: int = 1,
    ) -> Learner:
        """Build the object that trains the networks in `spec` by gradient steps on `loss`.

        Its online and target networks both start from `weights`. `code` holds any functions that
        `spec` refers to, such as one that builds a user's own module. `seed` seeds any sampling
        that a user's module or loss does. `threads` share the shards of a large batch, if the loss
        is marked `separable`.
        """
        make = partial(self._network, cluster=self.cluster, is_replicated=True)
        online, target = (self._model(spec, weights, code, make) for _ in range(2))
        return self._learner(online, target, loss, optimizer, seed, threads)


class Loop(Protocol):
    """The interface of a training loop, which collects experience and learns from it.

    A run advances it one iteration at a time. One implementation trains agents in a game, and
    another trains an auction's seller to set prices.
    """

    def advance(self, steps: int) -> int:
        """Run one iteration of collecting experience and learning from it.

        `steps` is the run's step count so far. Returns the number of steps that this process took.
        """

    def catch_up(self) -> None:
        """Wait for any gradient updates that are still under way, and report them to callbacks."""

    def export(self) -> State:
        """Return what has been trained as plain data for saving, without training-only state.

        That is the agents' policies or, in auction design, the seller's pricing rule.
        """

    def load_result(self, result: State) -> Any:
        """Rebuild what was trained, ready to use, from the plain data `result` that `export` gave.

        For a game this returns a `Player`, which chooses actions with the trained policies. For
        auction design it returns a `Mechanism`, the trained seller, which sets the prices offered
        to buyers.
        """

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...
