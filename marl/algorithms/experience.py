"""The interface between acting and learning: transitions go in, and training batches come out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from marl.config.schema import LearnerConfig, ReplayConfig, Temperature
from marl.core.batches import Batch
from marl.core.interfaces import Cluster, Model, State
from marl.core.specs import Shapes

Columns = dict[str, np.ndarray]
# float32 ends at 3e38, and a batch's sums and gradients need room below that.
LARGEST_SQUARED, LARGEST_SUMMED = 1e15, 1e32


class Step(NamedTuple):
    """One environment step's data for all the living agents that one network controls.

    Each array has one row per agent, ordered by game (a parallel copy of the environment) and then
    by agent. Agents die and join, so the number of rows varies: follow an agent from step to step
    by its id in the field `agents`, and not by its row.
    """

    agents: np.ndarray
    """Each agent's number, unique across games and the same at every step. [rows]."""
    first: np.ndarray
    """Whether this is the agent's first step of an episode. [rows]."""
    frame: Columns
    """What the agent saw before acting, by name: `observation`, `mean_action`... [rows, ...]."""
    outputs: Columns
    """The network's outputs for `frame`, by name. [rows, width]."""
    action: np.ndarray
    """The action taken: [rows] if Discrete, [rows, choices] or [rows, width] otherwise."""
    reward: np.ndarray
    """The reward for `action`, after `learner.reward_sharing` and before `reward_scale`. [rows].

    For a joint `Experience`, one reward for a whole game is divided among the team's rows.
    """
    terminated: np.ndarray
    """Whether the agent died, so that nothing is bootstrapped. A time limit is False. [rows]."""
    games: np.ndarray
    """The number of each row's game. [rows]."""
    members: np.ndarray
    """Each agent's index in its team, from 0. [rows]."""


@dataclass(frozen=True, kw_only=True)
class ExperienceSpec:
    """The settings and sizes from which an `Experience` (a replay or rollout buffer) is built."""

    algorithm: Any
    """The `Algorithm` that is being trained, with its options."""
    learner: LearnerConfig
    """The config's `learner` section."""
    replay: ReplayConfig
    """The config's `replay` section."""
    temperature: Temperature
    """The schedule of the Boltzmann temperature."""
    total_steps: int
    """The length of the run in steps, over which schedules are spread."""
    history: int
    """How many consecutive frames the network reads: a frame stack, or a GRU's sequence."""
    frame_bytes: int
    """About how many bytes one agent's frame (its network inputs at one step) takes."""
    agents: int
    """The most agents that the team's policy controls at once, over all games."""
    networks: int
    """How many networks the team's agents are divided among. Each has a separate `Experience`."""
    team_size: int = 1
    """The most agents that one team has in one game."""
    training_inputs: Shapes = field(default_factory=dict)
    """The shape of each training-only input that frames hold, beyond `frame_bytes`."""

    @property
    def training_bytes(self) -> int:
        """The bytes for one copy of the inputs that only training reads, such as a global state."""
        return 4 * sum(map(math.prod, self.training_inputs.values()))


class Experience(ABC):
    """The base class of replay and rollout buffers, which store transitions and yield batches.

    Each network that learns separately has its own buffer. In the constructor, `network` is the
    model that chooses the actions, `inputs` is a function that converts stored observations and
    mean actions into that model's inputs, and `cluster` communicates between the processes of a
    distributed run.
    """

    batch_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that the training batches have, beside `now` and `weight`."""
    is_on_policy: ClassVar[bool] = False
    """Whether each step's `outputs` must be exactly the network's outputs for its `frame`."""
    is_joint: ClassVar[bool] = False
    """Whether a batch's row is a whole team's step, and one instance serves all its networks."""
    largest_reward: float = math.inf
    """The largest absolute reward that can be learned from. A larger one is an error."""

    def __init__(
        self,
        spec: ExperienceSpec,
        network: Model,
        inputs: Callable[[Mapping[str, np.ndarray]], Batch],
        cluster: Cluster,
        rng: np.random.Generator,
    ) -> None:
        self.spec, self.network, self.inputs = spec, network, inputs
        self.cluster, self.rng = cluster, rng

    @classmethod
    def memory(cls, spec: ExperienceSpec) -> dict[str, int]:
        """Estimate how many bytes of memory a team's buffers will need, if built from `spec`.

        The result maps a config setting, such as "replay.capacity=80,000", to the bytes that it
        accounts for, so that a message can tell the user which setting to lower. By default it is
        empty.
        """
        return {}

    @property
    def reward_unit(self) -> float:
        """The scale of one step's rewards, which a relative temperature is multiplied by."""
        return 1.0

    @abstractmethod
    def add(self, step: Step) -> None:
        """Store one step: what each agent saw, did and earned."""

    @abstractmethod
    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        """End the episodes of the agents with the ids `agents`, which a time limit has cut off.

        `frame` holds their final network inputs by name, such as the observation and the mean
        action, from which values are bootstrapped.
        """

    def end_episodes(self, games: np.ndarray) -> None:  # noqa: B027
        """Mark the episodes as over in `games`, the indices of parallel copies of the environment.

        It is called after those episodes' last `add` and `truncate`, and by default does nothing.
        """

    @abstractmethod
    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield the training batches that are now due, each paired with the ids of its samples.

        This is called after every step of the parallel environments. `steps` is the run's length so
        far, counting one for each action of each agent. The ids come back later with the samples'
        TD errors, for prioritised replay. In a distributed run, the batch size is divided among the
        processes, and each must yield the same number of batches.
        """

    def report(self, keys: np.ndarray, errors: np.ndarray) -> None:  # noqa: B027
        """Receive the errors (such as TD errors) of an earlier batch, to update replay priorities.

        `keys` are the ids of the batch's samples, as `batches` yielded them. The errors arrive one
        step of the environments after the batch was made. By default they are ignored.
        """

    @abstractmethod
    def get_state(self) -> State:
        """The buffer's contents and counters, for a checkpoint: nested dicts of arrays and JSON."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Restore what `get_state` returned."""
