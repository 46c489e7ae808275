"""Descriptions of a game, and the arrays that describe one moment of it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, Protocol

import numpy as np

from marl.specs import Shape

NO_ACTION = -1


def plain_key(key: Any) -> Any:
    """A dict's key in a form that comes back the same from JSON."""
    if isinstance(key, Enum):
        return plain_key(key.value)
    if isinstance(key, tuple | list):
        return tuple(map(plain_key, key))
    if isinstance(key, np.generic):
        return plain_key(key.item())
    if isinstance(key, bytes):
        return key.decode()
    return key if isinstance(key, str | int | float | None) else str(key)


@dataclass(frozen=True, kw_only=True)
class Part:
    """One leaf of an observation space."""

    path: tuple[Any, ...]
    shape: Shape
    categories: Shape = ()  # for discrete leaves, which become one-hot
    starts: Shape = ()
    scale: float = 1.0  # applied as it is read, to pixels that the view's scale does not cover

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", plain_key(self.path))

    @property
    def size(self) -> int:
        return sum(self.categories) or math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class ObservationSpec:
    """An observation is one flat row: a view, which may be an image, and then features."""

    view_shape: Shape
    features: int = 0
    dtype: str = "float32"
    scale: float = 1.0  # applied to the view on its way into a network
    parts: tuple[Part, ...] = ()
    source: Literal["space", "magent"] = "space"  # MAgent repeats the features in every cell
    health_levels: int = 0  # above 0, a MAgent view is kept as one code a cell
    # Whether what does not fit the parts is refused. A run saved without it learnt from such
    # observations forced to fit, and so must go on seeing them that way.
    strict: bool = False

    @cached_property
    def view_size(self) -> int:
        return math.prod(self.view_shape)

    @cached_property
    def images(self) -> int:
        """How many of the first parts make up the view's channels."""
        ends = accumulate(part.size for part in self.parts)
        return sum(end <= self.view_size for end in ends) if len(self.view_shape) == 3 else 0


@dataclass(frozen=True, kw_only=True)
class TeamSpec:
    name: str
    agents: tuple[str, ...]
    observation: ObservationSpec
    actions: int
    first_action: int = 0  # the environment's number for action 0
    twin: str | None = None  # the team that this one is the mirror image of
    mirrored_actions: Shape = ()
    map_size: int = 0  # of a MAgent game; its minimap and positions are mirrored about the middle

    @property
    def role(self) -> str:
        """Twins can be played by one policy, which goes by the first twin's name."""
        return self.twin or self.name


def stem(agent: str) -> str:
    """An agent's name without its number: red_12 -> red, and ('car', 0) -> car."""
    if agent.endswith((")", "]")):
        words = re.findall(r"\w+", re.sub(r"np\.\w+|\w+=", "", agent))  # less types and fields
        return "_".join(word for word in words if not word.isdigit()) or "agent"
    return re.sub(r"[\W_]*\d+$", "", agent) or "agent"


@dataclass(kw_only=True)
class Report:
    """What a game says about the agents of one team who have just acted or joined."""

    members: np.ndarray  # places in TeamSpec.agents
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    legal: np.ndarray | None = None


class Game(Protocol):
    """One environment. It is over when no agent is left."""

    env: Any
    teams: tuple[TeamSpec, ...]

    def reset(self, seed: int) -> list[Report]: ...

    def step(self, actions: np.ndarray) -> list[Report]:
        """`actions` has a place for every agent, team after team. Only the living are read."""

    def positions(self) -> np.ndarray:
        """[agents, 2] at this step, numbered as the actions are. The dead have NaN."""

    def edges(self) -> np.ndarray | None:
        """[2, E]: agents and their neighbours at this step. None for a game without a graph."""

    def survivors(self) -> list[int]: ...


@dataclass(frozen=True, kw_only=True)
class Scene:
    """Every living agent of every team and game: what neighbourhoods are made from.

    Positions and edges may be functions, to be called before the games move on, so that they are
    read only for a policy that needs them.
    """

    action_counts: Shape  # by team
    games: np.ndarray
    teams: np.ndarray
    actions: np.ndarray  # the latest; NO_ACTION before an agent's first
    positions: np.ndarray | Callable[[], np.ndarray]
    edges: np.ndarray | Callable[[], np.ndarray | None]  # [2, E]: rows, and their neighbours' rows


@dataclass(frozen=True, kw_only=True)
class TeamView:
    """The living agents of one team, or of twins, in any number of games."""

    team: TeamSpec = field(repr=False)
    keys: np.ndarray  # tell apart all agents of all games
    members: np.ndarray
    observations: np.ndarray  # as `codecs` stores them
    legal: np.ndarray | None  # None: every action is
    scene: Scene = field(repr=False)
    rows: np.ndarray  # in the scene

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def first(self) -> np.ndarray:
        """Who has yet to act in this episode, and so has nothing to remember."""
        first: np.ndarray = self.scene.actions[self.rows] == NO_ACTION
        return first


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What became of the agents of a view."""

    rewards: np.ndarray
    terminated: np.ndarray
    cut_off: TeamView  # those whom a time limit stopped, with their final observations
