"""`marl.load_policy`: a trained policy that acts in an environment which the user steps."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marl.agents.interfaces import Policy
from marl.agents.policy import NetworkPolicy
from marl.agents.scripted import Random
from marl.config.schema import TeamConfig
from marl.core.interfaces import Backend
from marl.core.specs import Weights
from marl.envs.adapters.batched.live import BatchSource, is_batch, sizes_of
from marl.envs.adapters.gymnasium import by_agent
from marl.envs.adapters.pettingzoo.checks import ByAgent
from marl.envs.adapters.pettingzoo.live import DictSource
from marl.envs.live import Acting, LiveGames
from marl.envs.spec.conversion import as_numbers
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.sequences import TooManyEntitiesError, repadded
from marl.envs.spec.sets import with_any_rows
from marl.envs.spec.teams import TeamSpec, TeamView
from marl.errors import MarlError
from marl.registry import Part, Parts
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun
from marl.runs.policies import SavedPolicies

Query = Callable[[NetworkPolicy, TeamView], np.ndarray]


def load_policy(
    run: PathLike,
    env: Any = None,
    backend: str | None = None,
    *,
    device: str | None = None,
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
) -> "Player":
    """Load the policy of a run or a checkpoint, to act in an environment that you step.

    `env` is that environment, from which the policy reads who is alive, and MAgent's positions and
    map size. `backend` may be "torch" or "tensorflow", no matter which the run trained on. No code
    that the run folder names is imported, so if the run had a custom `network`, `mean_field`
    estimator or `algorithm`, pass it again.
    """
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, parts=parts, may_import=False)
    saved = opened.saved(opened.folder, overridden=False)
    loaded = opened.load_backend(saved.dense_width, threads=None)
    return Player(saved, loaded, opened.parts, env, opened.config.teams)


class Player:
    """A trained policy, as `marl.load_policy` returns it, which maps observations to actions.

    Between calls it remembers each agent's latest action, for the mean field, and any stacked past
    observations or recurrent state. So call `reset` before each episode.
    """

    def __init__(
        self,
        saved: SavedPolicies,
        backend: Backend,
        parts: Parts,
        env: Any = None,
        teams: Mapping[str, TeamConfig] | None = None,
    ) -> None:
        self._saved, self._env = saved, env
        self._policies = {name: p.build(backend, parts) for name, p in saved.policies.items()}
        self._teams = [team.live(env) for team in saved.teams]
        if any(policy.spec.network.sets for policy in saved.policies.values()):
            self._teams = [
                replace(t, observation=with_any_rows(t.observation)) for t in self._teams
            ]
        self._random = {n for n, team in (teams or {}).items() if team.play.lower() == "random"}
        self._batch: LiveGames[BatchSource] | None = None
        self.reset()
        self._was_reset = False  # a new policy may join in mid-episode, where done flags count

    def reset(self, seed: int | None = None, games: ArrayLike | None = None) -> None:
        """Clear the remembered actions, observations and recurrent state, before a new episode.

        `seed` seeds the sampling of actions. When `act_batch` plays several games at once, `games`
        may give the indices, or a boolean mask, of the only ones to clear.
        """
        if seed is not None or games is None:
            self._rng = np.random.default_rng(seed)
        if games is None:
            self._batch, self._was_reset = None, True
            if "_named" in vars(self):
                self._named.forget(slice(None))
        elif self._batch:
            numbers = _game_numbers(games, self._batch.source.games)
            self._batch.forget(numbers)
            self._batch.source.forget(numbers)

    def act(self, observations: ByAgent | Sequence[Any], infos: ByAgent | None = None) -> Any:
        """Choose an action for each living agent, and return them as a dict by agent name.

        `observations` and `infos` are the dicts that a PettingZoo parallel environment returned.
        They may leave out whole teams, but not part of one. Given a Gymnasium environment's tuple
        of observations and its info instead, it returns a tuple of actions.
        """
        if isinstance(observations, Sequence):
            return self._act_in_order(observations, infos)
        live = self._named
        acting = self._read(live, observations, infos)
        moves = [
            (index, view, self._policy(view).act(view, self._rng))
            for index, view in live.views(acting, to_act=True).items()
        ]
        live.record(acting, (move[1:] for move in moves))
        return live.source.for_environment(moves, order=observations)

    def act_batch(self, results: Mapping[str, Mapping[str, Any]]) -> dict[str, np.ndarray]:
        """Actions for all games of a `BatchedEnv`, from what its `reset` or `step` returned.

        Returns an array of [games, agents, ...] for each team, as `step` takes them. A team that
        played at random in training does so here, and any other team that the run did not learn is
        left out.
        """
        self._batch = live = self._batch_for(results)
        self._was_reset, source = False, live.source
        players = [self._player(team) for team in source.teams]
        unplayed = [team for team, player in zip(source.teams, players, strict=True) if not player]
        for team in unplayed:
            if len(team.agents) != source.sizes[1].get(team.name):
                self._saved.owner(team)  # refuses: part of an array cannot be left out
        acting = self._read(live, results)
        moves = [
            (view, player.act(view, self._rng))
            for index, view in live.views(acting, to_act=True).items()
            if (player := players[index])
        ]
        live.record(acting, moves)
        actions = live.source.reader.for_environment(live.latest_actions())
        return {name: x for name, x in actions.items() if all(name != t.name for t in unplayed)}

    def q_values(
        self, observations: ByAgent, infos: ByAgent | None = None
    ) -> dict[Any, np.ndarray]:
        """Each agent's Q-value for each action, without acting or changing the policy's memory.

        An actor-critic gives its critic's output, which for PPO is a single state value.

        Given PettingZoo's dicts by agent, it returns an array for each agent. If `observations` is
        what a `BatchedEnv`'s `reset` or `step` returned, it returns [games, agents, actions] for
        each team that the run trained, with NaN for agents who do not act at this step.
        """
        return self._ask(NetworkPolicy.q_values, observations, infos)

    def probabilities(
        self, observations: ByAgent, infos: ByAgent | None = None
    ) -> dict[Any, np.ndarray]:
        """Each agent's action probabilities, without acting or changing the policy's memory.

        Given PettingZoo's dicts by agent, it returns an array for each agent. If `observations` is
        what a `BatchedEnv`'s `reset` or `step` returned, it returns [games, agents, actions] for
        each trained team. For a MultiDiscrete space, the components' distributions are
        concatenated.
        """
        return self._ask(NetworkPolicy.probabilities, observations, infos)

    def _read(self, live: LiveGames[Any], *given: Any) -> dict[int, Acting]:
        """Read one step's observations of the games in `live`, making room for any larger sets."""
        while True:
            try:
                acting: dict[int, Acting] = live.source.read(*given)
                return acting
            except TooManyEntitiesError as error:
                self._enlarge(error.layout, error.enlarged, live)

    def _enlarge(self, old: ObservationSpec, new: ObservationSpec, live: LiveGames[Any]) -> None:
        """Give the layout `new`, with room for more entities, to observations laid out as `old`.

        `live` holds the games that are being read.
        """

        def enlarged(teams: Sequence[TeamSpec]) -> list[TeamSpec]:
            return [replace(t, observation=new) if t.observation == old else t for t in teams]

        for team in self._teams:
            if team.observation == old and team.name in self._policies:
                self._policies[team.name].convert_frames(partial(repadded, old=old, new=new))
        self._teams = enlarged(self._teams)
        for games in filter(None, {live, self._batch, vars(self).get("_named")}):
            if isinstance(games.source, BatchSource):
                games.source = games.source.with_teams(self._teams)
            else:
                games.source.teams = enlarged(games.source.teams)

    def _act_in_order(self, observations: Sequence[Any], info: Any) -> tuple[Any, ...]:
        named, infos = by_agent(observations, info)
        agents = {agent for team in self._teams for agent in team.agents}
        is_a_reset = any(
            isinstance(entry, Mapping) and agents & set(entry) for entry in observations
        )
        if is_a_reset or named.keys() != agents:
            raise MarlError(
                "observations must be a dict by agent or, for a Gymnasium game, a tuple with one "
                f"entry for each agent, not this {type(observations).__name__} of {len(named)}"
            )
        actions = self.act(named, infos)
        return tuple(actions[agent] for agent in named)

    def _ask(self, query: Query, given: ByAgent, infos: ByAgent | None) -> dict[Any, np.ndarray]:
        if is_batch(given, self._teams):
            return self._ask_batch(query, given)
        live, answers = self._named, {}
        for index, view in live.views(self._read(live, given, infos), to_act=False).items():
            sizes, rows = view.team.unpadded, self._answer(query, view)
            for agent, row in zip(live.source.agents(index, view), rows, strict=True):
                answers[agent] = row[: sizes[str(agent)].actions] if sizes else row
        return answers

    def _ask_batch(self, query: Query, results: ByAgent) -> dict[Any, np.ndarray]:
        live = deepcopy(self._batch_for(results))  # reading results moves the agents' status on
        acting = self._read(live, results)
        views = live.views(acting, to_act=False)
        rows, widths = {}, {}
        for index, team in enumerate(live.source.teams):
            mask = acting[index].mask
            if not self._saved.plays(team):
                rows[team.name] = np.zeros((mask.sum(), 0))
            else:
                outputs = self._saved.for_team(team).spec.network.outputs
                width = outputs.get("values") if query is NetworkPolicy.q_values else None
                nobody = np.zeros((0, width or team.actions))
                rows[team.name] = self._answer(query, views[index]) if index in views else nobody
            widths[team.name] = np.full(mask.shape, rows[team.name].shape[1])
            if team.sizes:  # a padded agent lacks the last actions
                widths[team.name] = widths[team.name].clip(max=[x.actions for x in team.sizes])
        widest, tables = max(x.shape[1] for x in rows.values()), {}
        for (name, x), (mask, _, _) in zip(rows.items(), acting.values(), strict=True):
            tables[name] = np.full((*mask.shape, widest), np.nan)
            tables[name][mask, : x.shape[1]] = x
        by_source = live.source.reader.by_source
        lengths = {name: x.max() for name, x in by_source(widths).items()}
        return {n: x[..., : lengths[n]] for n, x in by_source(tables).items() if lengths[n]}

    def _answer(self, query: Query, view: TeamView) -> np.ndarray:
        """Compute Q-values or action probabilities for one team's agents, as [agents, actions].

        `query` is the policy's method that computes them, and `view` holds the agents' current
        observations. Columns are in the environment's order of actions, which may not be the
        network's.
        """
        rows = query(self._policy(view), view)
        return rows[:, view.team.action_order] if rows.shape[1] == view.team.actions else rows

    def _batch_for(self, results: Any) -> LiveGames[BatchSource]:
        """Return the state that the policy keeps between steps of a `BatchedEnv`'s games.

        It includes each agent's latest action, for the mean field. `results` is what the
        environment's `reset` or `step` returned. Fresh state is made on the first call, and
        whenever `results` has a different number of games or agents.
        """
        sizes = sizes_of(results)
        if self._batch and self._batch.source.sizes == sizes:
            return self._batch
        source = BatchSource(self._teams, sizes)
        if self._was_reset:
            source.forget(np.arange(source.games))
        return LiveGames(source)

    def get_weights(self) -> Weights:
        """Copies of the networks' weights, as arrays with names such as "red/quantiles/bias".

        A name is the team, the network layer and the parameter. If each agent has its own network,
        the agent's index follows the team.
        """
        return {
            "/".join([team, *([str(index)] if len(policy.networks) > 1 else []), name]): array
            for team, policy in self._policies.items()
            for index, network in enumerate(policy.networks)
            for name, array in network.get_weights().items()
        }

    def _policy(self, view: TeamView) -> NetworkPolicy:
        return self._policies[self._saved.owner(view.team).name]

    def _player(self, team: TeamSpec) -> Policy | None:
        if not self._saved.plays(team):
            return Random(team) if team.name in self._random else None
        self._saved.for_team(team)  # refuses more agents than a policy can tell apart
        return self._policies[self._saved.owner(team).name]

    @cached_property
    def _named(self) -> LiveGames[DictSource]:
        """The state that the policy keeps between steps of a PettingZoo game.

        It includes each agent's latest action, for the mean field. It is built on first use, since
        it lists every agent's name, which is wasted work for a user who plays only batched
        environments.
        """
        return LiveGames(DictSource(self._teams, self._env, self._saved.for_team))


def _game_numbers(games: Any, count: int) -> np.ndarray:
    given = as_numbers(games)
    if given is not None and given.dtype == bool and given.shape == (count,):
        return np.flatnonzero(given)
    is_whole = given is not None and (given.dtype.kind in "iu" or not given.size)
    if given is None or not is_whole or ((given < 0) | (given >= count)).any():
        raise MarlError(f"games must be numbers from 0 to {count - 1}, or a mask: {games!r:.80}")
    return given.ravel().astype(np.int64)
