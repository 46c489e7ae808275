"""What one network's agents live through, and when it is learned from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from marl.config.schema import LearnerConfig, ReplayConfig
from marl.config.section import Schedule
from marl.core.batches import Batch
from marl.core.interfaces import Cluster, Network, State

Columns = dict[str, np.ndarray]
# float32 ends at 3e38, and a batch's sums and gradients need room below that.
LARGEST_SQUARED, LARGEST_SUMMED = 1e15, 1e32


class Step(NamedTuple):
    """One step of some agents, a row each."""

    agents: np.ndarray
    """Small numbers that tell apart all agents of all games."""
    first: np.ndarray
    """Whether it is the agent's first of an episode."""
    frame: Columns
    """What it saw."""
    outputs: Columns
    """What the network made of that."""
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ExperienceSpec:
    """What is known before training."""

    algorithm: Any
    """The algorithm, with its options."""
    learner: LearnerConfig
    replay: ReplayConfig
    temperature: Schedule
    total_steps: int
    history: int
    """The frames that a network reads at once."""
    frame_bytes: int
    agents: int
    """The most that the team's policy plays at once."""
    networks: int
    """How many share out those agents, each with an Experience of its own."""


class Experience(ABC):
    """`inputs` turns frames, as columns of [rows, history, ...], into `network`'s inputs."""

    batch_keys: ClassVar[tuple[str, ...]] = ()
    """What its batches have beside `now` and `weight`."""
    is_on_policy: ClassVar[bool] = False
    """If so, a step's frame must be the one behind its outputs."""
    largest_reward: float = math.inf
    """A reward of a larger size is refused before it is stored."""

    def __init__(
        self,
        spec: ExperienceSpec,
        network: Network,
        inputs: Callable[[Mapping[str, np.ndarray]], Batch],
        cluster: Cluster,
        rng: np.random.Generator,
    ) -> None:
        self.spec, self.network, self.inputs = spec, network, inputs
        self.cluster, self.rng = cluster, rng

    @classmethod
    def memory(cls, spec: ExperienceSpec) -> dict[str, int]:
        """The bytes that the whole team's experience will take, by the setting behind them."""
        return {}

    @abstractmethod
    def add(self, step: Step) -> None:
        """Keep what these agents saw, did and earned."""

    @abstractmethod
    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        """A time limit has stopped these agents, and this is what they saw last."""

    @abstractmethod
    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        """Those that are due after this round, each with keys for `report`.

        Every process of the cluster must give the same number, each of its own share of rows.
        """

    def report(self, keys: np.ndarray, errors: np.ndarray) -> None:  # noqa: B027
        """The errors that the loss gave for a batch's rows, a round later."""

    @abstractmethod
    def get_state(self) -> State:
        """All that resuming needs, as nested dicts of arrays and JSON values."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Carry on from what `get_state` gave."""
