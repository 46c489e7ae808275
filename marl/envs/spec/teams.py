"""Data types for a team (`TeamSpec`), and for its agents' observations and rewards at one step."""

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
    """Agent names PREFIX_0, PREFIX_1 and so on, as a sequence that makes each name on demand.

    It avoids storing a string for each agent of a very large team.
    """

    prefix: str
    total: int
    without: tuple[int, ...] = ()  # the numbers of agents that were moved to other teams

    @cached_property
    def numbers(self) -> Any:
        """The numbers in the agents' names, such as the 3 of red_3, in ascending order.

        They are `range(self.total)`, except for those in `self.without`, which belong to agents
        that were moved to other teams.
        """
        return np.delete(np.arange(self.total), self.without) if self.without else range(self.total)

    def __len__(self) -> int:
        return self.total - len(self.without)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(f"{self.prefix}_{number}" for number in self.numbers[index])
        return f"{self.prefix}_{self.numbers[index]}"


class Size(NamedTuple):
    """One agent's own observation length and number of actions, before padding.

    The config's `env.pad` pads both to the largest in the agent's team.
    """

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
    table: Shape = ()  # in a modelled game, its numbers of steps, of places and of any noises
    shows_place: bool = False  # whether its observations there start with the one-hot place
    # What the actions stand for, in a game that lists only some of its choices, such as routes.
    listed: str = field(default="", repr=False)

    @cached_property
    def unpadded(self) -> dict[str, Size]:
        """Each agent's own observation length and number of actions, by agent name.

        It is empty unless the config's `env.pad` has padded those to the largest in the team.
        """
        return dict(zip(self.agents if self.sizes else (), self.sizes, strict=False))

    @property
    def role(self) -> str:
        """The name that decides which teams can share a policy, usually just the team's own name.

        The exception is a MAgent game in which two identical armies face each other. The right-hand
        army sees the map mirrored and has the left-hand army's name as its role, so that one policy
        can play both in self-play.
        """
        return self.twin or self.name

    @cached_property
    def action_space(self) -> ActionSpace:
        return self.space or ActionSpace(sizes=(self.actions,))

    @property
    def action_order(self) -> np.ndarray:
        """An array that maps each action index of the policy to the environment's action index.

        It is usually the identity. In MAgent games with two identical armies, one army sees the map
        mirrored so that a single policy can play both sides. For that army, this swaps the leftward
        and rightward actions. The mapping is its own inverse.
        """
        return np.arange(self.actions)

    def encode(self, agents: Sequence[Any], leaves: Sequence[np.ndarray]) -> np.ndarray:
        """Join the parts of the agents' observations into flat vectors to store, [agents, width].

        `leaves` has an [agents, size] array for each part, such as each entry of a Dict space.
        `agents` are ids, used only in error messages.
        """
        return self.observation.encode(agents, leaves)

    def live(self, env: Any) -> Self:
        """Return this team's description, adapted to an environment that the user steps.

        A trained policy may be run on an `env` with different settings from those of training. This
        base class returns itself unchanged, and the subclass for MAgent games takes the map size
        from `env`. `env` is None if the user did not supply it.
        """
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
    """A snapshot of all living agents at one step, from which mean actions are computed.

    It covers every team and game. Each array, such as the latest `actions`, has one entry for each
    agent. Some fields, such as `positions`, are functions that read the games on demand, so they
    must be called before the games take another step.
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
    layouts: tuple[ObservationSpec, ...]  # of observations, by team, as `spaces` is
    spaces: tuple[ActionSpace, ...] = ()
    vectors: np.ndarray | None = None  # the latest action vectors, if any team's are not Discrete


@dataclass(frozen=True, kw_only=True)
class TeamView:
    """The batch that a policy acts on: one team's living agents, in any number of games.

    Each array, such as the observations and action masks, has one entry for each agent. In
    self-play between two identical MAgent armies, one policy plays both, and the batch holds both.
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
        """Whether `actions` holds exactly one legal action for each agent in this batch."""
        return self.team.action_space.allows(actions, len(self), self.legal)

    def take(self, rows: np.ndarray) -> Self:
        """Return a batch of only the agents that `rows` selects from this one.

        Its `scene`, the record of all living agents in which neighbours are found, is unchanged.
        """
        per_agent = ("keys", "members", "observations", "rows", "first")
        legal = None if self.legal is None else self.legal[rows]
        return replace(self, legal=legal, **{name: getattr(self, name)[rows] for name in per_agent})

    def after(self, actions: np.ndarray) -> Self:
        """Return a copy of this batch in which its agents have just taken `actions`, one each.

        Only the latest actions in `scene`, the record of all living agents, change. So mean actions
        computed from the copy use `actions`.
        """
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
    """Write some agents' actions into the arrays that hold every agent's latest action.

    The agents belong to `team`, and `rows` are their indices in both arrays. `latest` gets each
    action's index. If the action space is not Discrete, it gets 0, only to show that the agent has
    acted. `vectors`, if not None, gets each action as a vector (one-hot if Discrete).
    """
    latest[rows] = 0 if team.space else actions
    if vectors is not None:
        vectors[rows, : team.actions] = team.action_space.vectors(actions)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The rewards, terminations and truncations of a batch of agents after one step.

    Each array has one entry for each agent, in the batch's order.
    """

    rewards: np.ndarray
    shares_reward: np.ndarray  # True where the game gave one reward for the whole team
    terminated: np.ndarray
    truncated: TeamView | None  # agents that a time limit stopped, with their final observations
