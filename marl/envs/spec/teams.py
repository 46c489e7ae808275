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
    """Agent names PREFIX_0, PREFIX_1 and so on, as a sequence that makes each name on demand."""

    prefix: str
    total: int
    without: tuple[int, ...] = ()  # the numbers of agents that were moved to other teams

    @cached_property
    def numbers(self) -> Any:
        """The numbers in the agents' names: 0 to `total` - 1, except those in `without`."""
        return np.delete(np.arange(self.total), self.without) if self.without else range(self.total)

    def __len__(self) -> int:
        return self.total - len(self.without)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(f"{self.prefix}_{number}" for number in self.numbers[index])
        return f"{self.prefix}_{self.numbers[index]}"


class Size(NamedTuple):
    """One agent's observation width and number of actions before its team was padded."""

    observation: int
    actions: int


@dataclass(frozen=True, kw_only=True)
class TeamSpec:
    """A team's agents, observations and actions, as plain data that a checkpoint can hold."""

    view_options: ClassVar[tuple[str, ...]] = ()  # env.kwargs that only add to its observations
    has_masks: ClassVar[bool] = True  # whether its game may forbid actions
    ends_by_itself: ClassVar[bool] = False  # whether its game is known to need no time limit

    name: str
    agents: tuple[str, ...] | Numbered
    observation: ObservationSpec
    actions: int  # the number of discrete actions, or the width of an action vector
    space: ActionSpace | None = None  # for MultiDiscrete and Box actions; None for Discrete
    first_action: int = 0  # the environment's number for action 0
    # In a symmetric battle, the opposing team that this one mirrors, so one policy can play both.
    twin: str | None = None
    sizes: tuple[Size, ...] = ()  # of each agent, under env.pad

    @cached_property
    def unpadded(self) -> dict[str, Size]:
        """Each agent's sizes before padding, by agent name. Empty if the team is not padded."""
        return dict(zip(self.agents if self.sizes else (), self.sizes, strict=False))

    @property
    def role(self) -> str:
        """The name of the team's policy: that of the team it mirrors (`twin`), or else its name."""
        return self.twin or self.name

    @cached_property
    def action_space(self) -> ActionSpace:
        return self.space or ActionSpace(sizes=(self.actions,))

    @property
    def action_order(self) -> np.ndarray:
        """The permutation from the policy's action indices to the environment's, as [actions].

        It is its own inverse, and is the identity unless the team is mirrored.
        """
        return np.arange(self.actions)

    def encode(self, agents: Sequence[Any], leaves: Sequence[np.ndarray]) -> np.ndarray:
        """Encode observation `leaves`, each [agents, size], as the rows the team's policy sees."""
        return self.observation.encode(agents, leaves)

    def live(self, env: Any) -> Self:
        """Return the team's spec adapted to the environment that the user steps (`env`, if any)."""
        return self


def spans_of(teams: Sequence[TeamSpec]) -> list[slice]:
    """Return each team's slice of a game's agents, which are numbered team after team."""
    return [slice(*ends) for ends in pairwise([0, *accumulate(len(t.agents) for t in teams)])]


def action_fields(space: ActionSpace) -> dict[str, Any]:
    """Return the `TeamSpec` fields that describe the action space `space`, as keyword arguments."""
    if space.kind == "Discrete":
        return {"actions": space.width, "first_action": space.starts[0], "space": None}
    return {"actions": space.width, "first_action": 0, "space": space}


def team_named(name: str, teams: Sequence[TeamSpec]) -> TeamSpec:
    """Return the team called `name`, or raise an error that suggests a similar name."""
    by_name = {team.name: team for team in teams}
    if name not in by_name:
        raise MarlError(f"the environment has no team '{name}': {suggest(name, by_name)}")
    return by_name[name]


def stem(agent: str) -> str:
    """An agent's name without its number: red_12 -> red, and ('car', 0) -> car."""
    if agent.endswith((")", "]")):
        words = re.findall(r"\w+", re.sub(r"np\.\w+|\w+=", "", agent))  # drop types and fields
        return "_".join(word for word in words if not word.isdigit()) or "agent"
    return re.sub(r"[\W_]*\d+$", "", agent) or "agent"


@dataclass(frozen=True, kw_only=True)
class Scene:
    """Every living agent of every team and game, a row each, from which neighbourhoods are made.

    The callable fields are lazy, so that only what a policy needs is read. They must be called
    before the games take another step.
    """

    action_counts: Shape  # by team
    keys: np.ndarray  # unique among all agents of all games
    games: np.ndarray
    teams: np.ndarray
    actions: np.ndarray  # the latest; NO_ACTION before an agent's first
    positions: Callable[[], np.ndarray]
    edges: Callable[[], np.ndarray | None]  # [2, E]: rows, and their neighbours' rows
    # Given game indices, these return [games, width]: the global state, and the joint observation.
    states: Callable[[np.ndarray], np.ndarray | None]
    observations: Callable[[np.ndarray], np.ndarray]
    seen: Callable[[], np.ndarray]  # each agent's flat observation, padded with zeros
    observation_widths: Shape  # by team, as `spaces` is
    spaces: tuple[ActionSpace, ...] = ()
    vectors: np.ndarray | None = None  # the latest action vectors, if any team's are not Discrete


@dataclass(frozen=True, kw_only=True)
class TeamView:
    """What a policy acts on: a row for each living agent of a team, in any number of games.

    A view also covers the mirrored team of a battle (its `twin`) if one policy plays both.
    """

    team: TeamSpec = field(repr=False)
    keys: np.ndarray  # unique among all agents of all games
    members: np.ndarray  # indices into the team's `agents`
    observations: np.ndarray  # in stored form; the observation spec's `decode` reads them
    legal: np.ndarray | None  # [agents, actions], or None if every action is legal
    scene: Scene = field(repr=False)
    rows: np.ndarray  # each agent's row in `scene`
    first: np.ndarray  # True for an agent that has yet to act in this episode, so has no memory

    def __len__(self) -> int:
        return len(self.keys)

    def allows(self, actions: np.ndarray) -> bool:
        """Whether `actions` holds one legal action for each agent of the view."""
        return self.team.action_space.allows(actions, len(self), self.legal)

    def take(self, rows: np.ndarray) -> Self:
        """Return the view restricted to the agents at `rows`. The scene is unchanged."""
        per_agent = ("keys", "members", "observations", "rows", "first")
        legal = None if self.legal is None else self.legal[rows]
        return replace(self, legal=legal, **{name: getattr(self, name)[rows] for name in per_agent})

    def after(self, actions: np.ndarray) -> Self:
        """Return a copy of the view whose scene has `actions` as its agents' latest actions."""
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
    """Write a team's `actions` into `rows` of the tables `latest` and `vectors`, in place.

    For actions that are not Discrete, `latest` gets 0, which says only that the agent has acted.
    """
    latest[rows] = 0 if team.space else actions
    if vectors is not None:
        vectors[rows, : team.actions] = team.action_space.vectors(actions)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The rewards and episode ends that one step brought the agents of a `TeamView`, a row each."""

    rewards: np.ndarray
    shares_reward: np.ndarray  # True where the game gave one reward for the whole team
    terminated: np.ndarray
    truncated: TeamView | None  # agents that a time limit stopped, with their final observations
