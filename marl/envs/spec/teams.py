"""Descriptions of a game, and the arrays that describe one moment of it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from marl.core.actions import ActionSpace
from marl.core.specs import Shape
from marl.envs.spec.observations import ObservationSpec
from marl.errors import MarlError, suggest

NO_ACTION = -1


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The names PREFIX_0, PREFIX_1 and so on, each made only when it is asked for."""

    prefix: str
    total: int
    without: tuple[int, ...] = ()  # the numbers of those who were given to other teams

    @cached_property
    def numbers(self) -> Any:
        """A range or an array."""
        return np.delete(np.arange(self.total), self.without) if self.without else range(self.total)

    def __len__(self) -> int:
        return self.total - len(self.without)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(f"{self.prefix}_{number}" for number in self.numbers[index])
        return f"{self.prefix}_{self.numbers[index]}"


class Size(NamedTuple):
    """One agent's own numbers of observations and of actions, in a padded team."""

    observation: int
    actions: int


@dataclass(frozen=True, kw_only=True)
class TeamSpec:
    """A team's agents, observations and actions, as plain data that a checkpoint can hold."""

    view_options: ClassVar[tuple[str, ...]] = ()  # env.kwargs that only add to what it sees
    has_masks: ClassVar[bool] = True  # whether its game may forbid actions
    ends_by_itself: ClassVar[bool] = False  # whether its game is known to need no time limit

    name: str
    agents: tuple[str, ...] | Numbered
    observation: ObservationSpec
    actions: int  # how many, or the width of their vectors
    space: ActionSpace | None = None  # of actions that are no single choice
    first_action: int = 0  # the environment's number for action 0
    twin: str | None = None  # the team on the other side, which sees the game as this one does
    sizes: tuple[Size, ...] = ()  # of each agent, under env.pad

    @cached_property
    def unpadded(self) -> dict[str, Size]:
        return dict(zip(self.agents if self.sizes else (), self.sizes, strict=False))

    @property
    def role(self) -> str:
        """Twins can be played by one policy, which goes by the first twin's name."""
        return self.twin or self.name

    @cached_property
    def action_space(self) -> ActionSpace:
        return self.space or ActionSpace(sizes=(self.actions,))

    @property
    def action_order(self) -> np.ndarray:
        """For each of the policy's actions, its place in the environment's space, and back."""
        return np.arange(self.actions)

    def encode(self, agents: Sequence[Any], leaves: Sequence[np.ndarray]) -> np.ndarray:
        """The leaves of the agents' observations, as the rows that the team's policy sees."""
        return self.observation.encode(agents, leaves)

    def live(self, env: Any) -> Self:
        """The team as it is in an environment that the user steps, which may be None."""
        return self


def spans_of(teams: Sequence[TeamSpec]) -> list[slice]:
    """Each team's numbers among the agents of a game, who are counted team after team."""
    return [slice(*ends) for ends in pairwise([0, *accumulate(len(t.agents) for t in teams)])]


def action_fields(space: ActionSpace) -> dict[str, Any]:
    """The fields of a TeamSpec that describe those actions."""
    if space.kind == "Discrete":
        return {"actions": space.width, "first_action": space.starts[0], "space": None}
    return {"actions": space.width, "first_action": 0, "space": space}


def team_named(name: str, teams: Sequence[TeamSpec]) -> TeamSpec:
    """The team of that name, or an error that suggests one."""
    by_name = {team.name: team for team in teams}
    if name not in by_name:
        raise MarlError(f"the environment has no team '{name}': {suggest(name, by_name)}")
    return by_name[name]


def stem(agent: str) -> str:
    """An agent's name without its number: red_12 -> red, and ('car', 0) -> car."""
    if agent.endswith((")", "]")):
        words = re.findall(r"\w+", re.sub(r"np\.\w+|\w+=", "", agent))  # less types and fields
        return "_".join(word for word in words if not word.isdigit()) or "agent"
    return re.sub(r"[\W_]*\d+$", "", agent) or "agent"


@dataclass(frozen=True, kw_only=True)
class Scene:
    """Every living agent of every team and game: what neighbourhoods are made from.

    Its functions must be called before the games move on. They read only what a policy needs.
    """

    action_counts: Shape  # by team
    keys: np.ndarray  # tell apart all agents of all games
    games: np.ndarray
    teams: np.ndarray
    actions: np.ndarray  # the latest; NO_ACTION before an agent's first
    positions: Callable[[], np.ndarray]
    edges: Callable[[], np.ndarray | None]  # [2, E]: rows, and their neighbours' rows
    # For those games, as [games, width]: the environment's state, and everyone's observations.
    states: Callable[[np.ndarray], np.ndarray | None]
    observations: Callable[[np.ndarray], np.ndarray]
    seen: Callable[[], np.ndarray]  # each agent's flat observation, padded with zeros
    observation_widths: Shape  # by team, as the next is
    spaces: tuple[ActionSpace, ...] = ()
    vectors: np.ndarray | None = None  # the latest actions, if any team's are no single choice


@dataclass(frozen=True, kw_only=True)
class TeamView:
    """The living agents of one team, or of twins, in any number of games."""

    team: TeamSpec = field(repr=False)
    keys: np.ndarray  # tell apart all agents of all games
    members: np.ndarray
    observations: np.ndarray  # as the spec keeps them
    legal: np.ndarray | None  # None: every action is
    scene: Scene = field(repr=False)
    rows: np.ndarray  # in the scene
    first: np.ndarray  # who has yet to act in this episode, and so has nothing to remember

    def __len__(self) -> int:
        return len(self.keys)

    def allows(self, actions: np.ndarray) -> bool:
        """Whether these are one legal action for each row."""
        return self.team.action_space.allows(actions, len(self), self.legal)

    def take(self, rows: np.ndarray) -> Self:
        """The same moment, for those of its agents alone."""
        own = ("keys", "members", "observations", "rows", "first")
        legal = None if self.legal is None else self.legal[rows]
        return replace(self, legal=legal, **{name: getattr(self, name)[rows] for name in own})

    def after(self, actions: np.ndarray) -> Self:
        """The same moment, as if these had been the agents' latest actions."""
        latest, vectors = self.scene.actions.copy(), self.scene.vectors
        vectors = None if vectors is None else vectors.copy()
        note_actions(self.team, actions, self.rows, latest, vectors)
        return replace(self, scene=replace(self.scene, actions=latest, vectors=vectors))


def note_actions(
    team: TeamSpec,
    actions: np.ndarray,
    rows: np.ndarray,
    latest: np.ndarray,
    vectors: np.ndarray | None,
) -> None:
    """Where an action is no single choice, `latest` says only that there has been one."""
    latest[rows] = 0 if team.space else actions
    if vectors is not None:
        vectors[rows, : team.actions] = team.action_space.vectors(actions)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What became of the agents of a view."""

    rewards: np.ndarray
    shares_reward: np.ndarray  # whose reward is one number for its whole game
    terminated: np.ndarray
    truncated: TeamView | None  # any whom a time limit stopped, with their final observations
