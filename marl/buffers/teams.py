"""A replay buffer in which one transition is a time step of all the agents of a team."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marl.buffers.replay import Sample
from marl.buffers.storage import AgentTable
from marl.buffers.trajectories import NONE, Trajectories, TrajectoryReplay
from marl.core.interfaces import State
from marl.core.small_arrays import groups, some
from marl.core.specs import ALIVE

Columns = dict[str, np.ndarray]


class TeamTrajectories:
    """A replay buffer in which one transition is a time step of all the agents of a team.

    A team's reward is the sum of its agents' rewards. Its episode lasts until its game ends, even
    if agents die or join on the way.

    A sample's `now` and `next` are dicts of the network inputs before and after each transition.
    Each input is [batch, agents, history, ...], where `history` is the number of recent steps
    included. Inputs that all teammates share, such as the global state, are [batch, 1, ...]. The
    mask "alive", [batch, agents], is False for absent agents, whose inputs are zeros.

    The constructor's `capacity` counts team steps, `team_size` is the most agents in a team, and
    `teams` is the most teams that play at once. `shared` names the shared inputs. `gamma`, `n_step`
    and `priorities` set the discount, the length of n-step returns, and prioritized replay.
    """

    def __init__(
        self,
        capacity: int,
        team_size: int,
        *,
        teams: int,
        history: int = 1,
        shared: Sequence[str] = (),
        expected: int | None = None,
        **settings: Any,
    ) -> None:
        self._size, self._shared = team_size, tuple(shared)
        # A team's row holds the keys of its agents' rows, which keep each agent's own history.
        self._steps = TrajectoryReplay(capacity, expected=expected, **settings)
        spare = 2 * teams * (history + 1)
        self._agents = Trajectories(
            team_size * (capacity + spare),
            gamma=1,
            history=history,
            expected=expected and team_size * (expected + spare),
        )
        # By team: its game while its episode goes on, how many agents are to act again, and the
        # keys of the last frames of the agents that a time limit has just stopped.
        self._tables = {
            "game": AgentTable(np.array(NONE)),
            "going": AgentTable(np.array(0)),
            "stopped": AgentTable(np.full(team_size, NONE)),
        }
        self._members = AgentTable(np.array(0))  # by agent

    def __len__(self) -> int:
        """The number of team steps that can be sampled."""
        return len(self._steps)

    def add(
        self,
        agents: ArrayLike,
        frames: Mapping[str, np.ndarray],
        *,
        games: ArrayLike,
        members: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
        times: ArrayLike = 0,
    ) -> None:
        """Store one time step of all living agents. Every argument has one row per agent.

        `agents` are ids that are unique across the parallel games, and `frames` holds their network
        inputs by name, such as "observation". `games` says which game each agent is in, and
        `members` gives its position in its team. Teammates' ids must be consecutive: for example,
        agents 6, 7 and 8 may be members 0, 1 and 2. To store several steps at once, give their
        rows in the order of time, and number each row's step from 0 in `times`.
        """
        agents, members = np.asarray(agents, np.int64), np.asarray(members, np.int64)
        action, died, tables = np.asarray(action), np.asarray(terminated, bool), self._tables
        self._members[agents] = members
        teams, firsts, rows = self._teams_of(agents, times)
        keys = np.full((len(teams), self._size), NONE)
        keys[rows, members] = self._agents.written + np.arange(len(agents))
        nothing = np.zeros(len(agents), np.int32)
        self._agents.add(
            agents, self._unshared(frames), action=nothing, reward=nothing, terminated=died
        )
        moment = {"keys": keys} | {name: frames[name][firsts] for name in self._shared}

        stopped = tables["stopped"][teams]
        if some(stopped != NONE):
            earliest = np.unique(teams, return_index=True)[1]  # of each team's steps
            cut = earliest[(stopped[earliest] != NONE).any(axis=1)]
            # The step before is valued with the stopped agents still in it, and this one without.
            last = moment | {"keys": np.maximum(keys, stopped)}
            self._steps.truncate(teams[cut], {name: x[cut] for name, x in last.items()})
            tables["stopped"][teams] = NONE

        actions = np.zeros((len(teams), self._size, *action.shape[1:]), action.dtype)
        actions[rows, members] = action
        rewards, goes_on = np.bincount(rows, np.asarray(reward)), np.zeros(len(teams), bool)
        self._steps.add(teams, moment, action=actions, reward=rewards, terminated=goes_on)
        tables["game"][teams] = np.asarray(games)[firsts]
        tables["going"][teams] = np.bincount(rows, ~died)
        self._keep_shared(teams, moment)

    def truncate(self, agents: ArrayLike, frames: Mapping[str, np.ndarray]) -> None:
        """End the episodes of `agents` at a time limit.

        `frames` holds their final network inputs by name, such as "observation", to bootstrap from.
        """
        agents, tables = np.asarray(agents, np.int64), self._tables
        teams, firsts, rows = self._teams_of(agents)
        keys = self._agents.written + np.arange(len(agents))
        self._agents.truncate(agents, self._unshared(frames))
        tables["stopped"].values[teams[rows], self._members[agents]] = keys
        tables["going"][teams] -= np.bincount(rows)
        self._keep_shared(teams, {name: frames[name][firsts] for name in self._shared})

    def abandon(self, agents: ArrayLike) -> None:
        """Clear the observation histories of `agents`, as they begin new episodes.

        Their next steps are then not stacked with observations from an earlier episode.
        """
        self._agents.abandon(agents)

    def end(self, games: ArrayLike) -> None:
        """End the episodes of all teams in the given games, which are indices of parallel games.

        A team's last step can be sampled only if each of its agents has died, or has had its final
        observation stored at a time limit. Otherwise there is nothing to bootstrap from.
        """
        self._close(np.flatnonzero(np.isin(self._tables["game"].values, games)))

    def end_before(self, key: int) -> None:
        """End the episodes of teams that have stopped acting because they have no living agents.

        Stored steps are numbered in order. A team counts as stopped if its latest step's number is
        below `key`.
        """
        self._close(np.flatnonzero((self.newest != NONE) & (self.newest < key)))

    def sample(self, size: int, *, beta: float = 1.0) -> Sample:
        """Sample `size` transitions of whole teams, with replacement.

        `beta` is the exponent of prioritized replay's importance weights. The discount is 0 where
        no agent is left to bootstrap from.
        """
        rows, keys, weights = self._steps.sample(size, beta=beta)
        rows |= {moment: self._spread(rows[moment]) for moment in ("now", "next")}
        rows["discount"] *= rows["next"][ALIVE].any(axis=1)
        return Sample(rows, keys, weights)

    def update_priorities(self, keys: ArrayLike, errors: ArrayLike) -> None:
        """Set the priorities of sampled team steps from their `errors`, such as TD errors.

        `keys` are the steps' ids, as `sample` returned them, with one error for each.
        """
        self._steps.update_priorities(keys, errors)

    @property
    def written(self) -> int:
        """The number of team steps stored so far, which is also the id that the next one gets."""
        return self._steps.written

    @property
    def newest(self) -> np.ndarray:
        """An array with the id of each team's latest stored step, or -1 if its episode is over."""
        return self._steps.newest

    def read(self, name: str, keys: np.ndarray) -> np.ndarray:
        """Return one field, such as the reward, of the stored team steps whose ids are `keys`.

        `name` is a network input such as "observation", or one of "action", "reward", "terminated",
        "alive" (the mask of living agents) and "following" (the id of the team's next step, or -1).

        Each episode ends in an extra step with no action, to bootstrap from. If no agent is alive
        in that step, its state value should be taken as 0.
        """
        if name in ("action", "reward", "terminated", "following", *self._shared):
            return self._steps.read(name, keys)
        agent_keys = self._steps.read("keys", keys)
        if name == ALIVE:
            return agent_keys != NONE
        return _blanked(self._agents.read(name, agent_keys), agent_keys)

    def frames(self, keys: np.ndarray) -> Columns:
        """Return the network inputs, by name, of the stored team steps whose ids are `keys`.

        An input such as "observation" is [len(keys), agents, history, ...], where the history axis
        holds each agent's recent steps, oldest first. An input that all teammates share is
        [len(keys), 1, ...]. The entry "alive", [len(keys), agents], is the mask of living agents.
        """
        return self._spread(self._steps.frames(keys))

    def get_state(self) -> State:
        """The buffer's whole state, for a checkpoint. Its arrays are not copies."""
        return {
            "steps": self._steps.get_state(),
            "agents": self._agents.get_state(),
            "members": self._members.values,
            "tables": {name: table.values for name, table in self._tables.items()},
        }

    def set_state(self, state: State) -> None:
        """Restore what `get_state` returned."""
        self._steps.set_state(state["steps"])
        self._agents.set_state(state["agents"])
        self._members.values = state["members"].copy()
        for name, values in state["tables"].items():
            blank = AgentTable(np.zeros(values.shape[1:], values.dtype))
            self._tables.setdefault(name, blank).values = values.copy()

    def _teams_of(self, agents: np.ndarray, times: ArrayLike = 0) -> tuple[np.ndarray, ...]:
        """Group the agent ids `agents` by their step in `times` and by team. Returns three arrays.

        The first has each group's team id. The second gives, for each group, the position of its
        first agent in `agents`. The third gives, for each agent, its group's position in the first.
        """
        teams = (agents - self._members[agents]) // self._size
        _, firsts, rows = groups(np.asarray(times) * len(self._members.values) + teams)
        return teams[firsts], firsts, rows

    def _unshared(self, frames: Mapping[str, np.ndarray]) -> Columns:
        return {name: column for name, column in frames.items() if name not in self._shared}

    def _keep_shared(self, teams: np.ndarray, moment: Columns) -> None:
        for name in self._shared:
            if name not in self._tables:
                self._tables[name] = AgentTable(np.zeros_like(moment[name][0]))
            self._tables[name][teams] = moment[name]

    def _close(self, teams: np.ndarray) -> None:
        tables = self._tables
        if len(over := teams[tables["going"][teams] == 0]):
            last = {name: tables[name][over] for name in self._shared}
            self._steps.truncate(over, {"keys": tables["stopped"][over]} | last)
        self._steps.abandon(teams)
        tables["game"][teams] = tables["stopped"][teams] = NONE

    def _spread(self, moment: Columns) -> Columns:
        keys = moment["keys"][:, 0]
        frames = self._agents.frames(np.where(keys == NONE, self._agents.written - 1, keys).ravel())
        per_agent = {
            n: _blanked(x.reshape(*keys.shape, *x.shape[1:]), keys) for n, x in frames.items()
        }
        return per_agent | {name: moment[name] for name in self._shared} | {ALIVE: keys != NONE}


def _blanked(column: np.ndarray, keys: np.ndarray) -> np.ndarray:
    column[keys == NONE] = 0
    return column
