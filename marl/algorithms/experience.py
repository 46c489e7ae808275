"""The interface between acting and learning: transitions go in, and training batches come out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from marl.buffers import TeamTrajectories, TrajectoryReplay
from marl.config.schema import LearnerConfig, ReplayConfig
from marl.config.section import Schedule
from marl.core.batches import Batch
from marl.core.interfaces import Cluster, Model, State
from marl.core.specs import Shapes

Columns = dict[str, np.ndarray]
# float32 ends at 3e38, and a batch's sums and gradients need room below that.
LARGEST_SQUARED, LARGEST_SUMMED = 1e15, 1e32


class Step(NamedTuple):
    """One environment step of all the living agents that a network plays, with a row for each.

    Rows are ordered by game, and within a game by agent. Agents die and join, so the number of rows
    varies: follow an agent by its number in `agents`, and not by its row.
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
    """The reward for `action`, before `learner.reward_scale`. [rows].

    For a joint `Experience`, one reward for a whole game is divided among the team's rows.
    """
    terminated: np.ndarray
    """Whether the agent died, so that nothing is bootstrapped. A time limit is False. [rows]."""
    games: np.ndarray
    """The number of each row's game. [rows]."""
    members: np.ndarray
    """Each agent's index in its team, from 0. [rows]."""


def store(step: Step, buffer: TrajectoryReplay | TeamTrajectories, reward_scale: float) -> None:
    """Add a step to a buffer of agents' or of teams' trajectories."""
    columns: Any = {"action": step.action, "reward": step.reward * reward_scale}
    if isinstance(buffer, TeamTrajectories):
        columns |= {"games": step.games, "members": step.members}
    buffer.abandon(step.agents[step.first])
    buffer.add(step.agents, step.frame, terminated=step.terminated, **columns)


@dataclass(frozen=True, kw_only=True)
class ExperienceSpec:
    """The settings and sizes from which an `Experience` is built."""

    algorithm: Any
    """The `Algorithm` that is being trained, with its options."""
    learner: LearnerConfig
    """The config's `learner` section."""
    replay: ReplayConfig
    """The config's `replay` section."""
    temperature: Schedule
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
        """The bytes that one row of the training-only inputs takes."""
        return 4 * sum(map(math.prod, self.training_inputs.values()))


class Experience(ABC):
    """Stores one network's transitions, and decides when to make training batches from them.

    `network` is the copy that acts. `inputs` turns stored frames, as columns of [rows, history,
    ...], into its inputs. `cluster` sums over the processes that train together.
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
        """The bytes that a whole team's storage will need, by the setting that causes them."""
        return {}

    @abstractmethod
    def add(self, step: Step) -> None:
        """Store one step: what each agent saw, did and earned."""

    @abstractmethod
    def truncate(self, agents: np.ndarray, frame: Columns) -> None:
        """End the episodes of `agents` at a time limit, with the last `frame` to bootstrap from."""

    def end_episodes(self, games: np.ndarray) -> None:  # noqa: B027
        """Note that the episodes of `games` are over, after their last `add` and `truncate`."""

    @abstractmethod
    def batches(self, steps: int) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield the training batches that are due after `steps` steps, each with keys for `report`.

        It is called after every round. With replicas, each process must yield the same number of
        batches, and each batch holds that process's share of the rows.
        """

    def report(self, keys: np.ndarray, errors: np.ndarray) -> None:  # noqa: B027
        """Receive the errors of an earlier batch's rows, for example to update priorities.

        `keys` are those that `batches` yielded. The errors arrive a round after the batch was made.
        """

    @abstractmethod
    def get_state(self) -> State:
        """All that a resumed run needs, as nested dicts of arrays and JSON values."""

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Restore what `get_state` returned."""
