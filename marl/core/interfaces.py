"""The interfaces that a backend and a training loop implement. Only numpy crosses them."""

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
    """A backend's network for acting. It returns outputs, with dropout off, and never samples."""

    spec: NetworkSpec

    @property
    def cluster(self) -> "Cluster": ...

    def predict(self, inputs: Batch) -> dict[str, np.ndarray]: ...

    def get_weights(self) -> Weights:
        """Copies of all the network's weights and buffers, by name."""

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None: ...


class Model(Protocol):
    """The networks that one learner trains: a policy's, and any sub-networks."""

    spec: NetworkSpec  # of a policy network
    model_spec: ModelSpec
    capturable: bool  # whether all its code is built in, or marked as `capturable`

    @property
    def members(self) -> Sequence[Network]:
        """The policy network, or one for each agent of a team that learns jointly."""

    @property
    def cluster(self) -> "Cluster": ...

    def predict(self, inputs: Batch, sub: str | None = None) -> dict[str, np.ndarray]:
        """The policy's outputs by name, or those of the sub-network named `sub`. [rows, width]."""

    def get_weights(self) -> Weights: ...

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None: ...


class Update(NamedTuple):
    """The result of one gradient step."""

    loss: float  # the weighted mean over every replica's rows
    grad_norm: float  # before clipping
    errors: np.ndarray  # one for each of this process's rows, in order
    metrics: dict[str, float]  # the mean of each extra metric that the loss returns

    @classmethod
    def of(cls, report: np.ndarray, names: list[str]) -> "Update":
        """Unpack a device's `report`: gradient norm, loss, the metrics in `names`, then errors."""
        norm, loss, *means = report[: 2 + len(names)].tolist()
        return cls(loss, norm, report[2 + len(names) :], dict(zip(names, means, strict=True)))


class Learner(Protocol):
    """A backend's learner: trains a model with Adam, on a loss that gives one value per row."""

    @property
    def network(self) -> Model: ...

    def update(self, batch: Batch, learning_rate: float) -> Update:
        """Take one gradient step on the mean loss, with rows weighted by `batch["weight"]`."""

    def submit(self, batch: Batch, learning_rate: float) -> Callable[[], Update]:
        """Start one gradient step without waiting for the device.

        Returns a function that waits for the step and gives its `Update`.
        """

    def sync_target(self, tau: float) -> None:
        """Move the target network a share `tau` of the way to the online one."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


class Cluster(Protocol):
    """The processes that train together. A lone process is a cluster of one."""

    rank: int
    size: int
    is_on_cpu: bool
    fixes_shapes: bool  # whether it compiles a graph for each batch size: see `Placement.captures`

    def on_device(self) -> AbstractContextManager[None]:
        """A block in which the framework uses this run's settings. The caller's return after it."""

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` over all processes. Every process must call this at the same point."""

    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The device, threads and replicas on which a backend computes."""

    device: str = "auto"
    threads: int | None = None  # None leaves the framework's own setting alone
    replicas: int = 1  # devices on this machine
    distributed: bool = False  # whether to join the cluster that the environment variables describe
    captures: bool = False  # whether one GPU runs CUDA graphs, or code that XLA has compiled
    timeout: float = 60.0  # seconds to wait for another process


_NO_CODE, _NO_MODEL_CODE = NetworkCode(), ModelCode()


class Backend:
    """One framework's `Cluster`, and its `Network`, `Model` and `Learner` classes."""

    def __init__(
        self,
        name: str,
        cluster: Cluster,
        network: Callable[..., Network],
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
    ) -> Network:
        """Build a network from `weights`, or with random initial weights if that is a generator."""
        return self._network(spec, weights, code, self.cluster)

    def model(self, spec: ModelSpec, rng: np.random.Generator, code: ModelCode) -> Model:
        """Build a policy's networks and its sub-networks, with initial weights."""
        return self._model(spec, rng, code, partial(self._network, cluster=self.cluster))

    def learner(
        self,
        spec: ModelSpec,
        weights: Weights,
        loss: Loss,
        optimizer: OptimizerSpec,
        code: ModelCode = _NO_MODEL_CODE,
        seed: int = 0,
    ) -> Learner:
        """Build a learner. `seed` seeds any sampling that a user's module or loss does."""
        make = partial(self._network, cluster=self.cluster, is_replicated=True)
        online, target = (self._model(spec, weights, code, make) for _ in range(2))
        return self._learner(online, target, loss, optimizer, seed)


class Loop(Protocol):
    """The training loop that a Trainer drives: of agents in their games, or an auction's seller."""

    def advance(self, steps: int) -> int:
        """Do one round of work, `steps` into the run. Returns the steps this process took."""

    def catch_up(self) -> None:
        """Finish and report any work that is still under way."""

    def export(self) -> State:
        """The trained policies or mechanism as plain data, without what only training needs."""

    def load_result(self, result: State) -> Any:
        """Turn what `export` returned into a `Player` or a `Mechanism`."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...
