"""Decides which policy controls each team in each parallel game during training.

It may be a learning policy, one of its past copies, a scripted policy or another run's policy.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from marl.agents.agent import Agent
from marl.agents.interfaces import Policy
from marl.agents.policy import NetworkPolicy
from marl.agents.scripted import is_script, load_script
from marl.config.schema import Config
from marl.core.interfaces import Backend, PolicyNetwork, State
from marl.envs.spec.teams import TeamSpec, TeamView
from marl.envs.vector import sample_seeds
from marl.registry import Parts
from marl.runs.policies import SavedPolicies, SavedPolicy
from marl.system.trust import importing_for
from marl.training.teams import owners


class PolicyMapping:
    """Holds a run's players, and says which of them controls each team in each parallel game.

    A player is a learning policy, a pool of its past copies, a scripted policy or another run's
    fixed policy. The constructor's `frozen` argument holds a checkpoint's copies of the other runs'
    policies, and is empty for a new run.
    """

    def __init__(
        self,
        config: Config,
        teams: Sequence[TeamSpec],
        agents: Mapping[str, Agent],
        backend: Backend,
        parts: Parts,
        frozen: State,
    ) -> None:
        self._teams, self._pool_games = teams, min(config.self_play.pool_games, config.env.games)
        self.settings, names = config.teams, owners(config, teams)
        self._players: dict[str, Policy] = dict(agents)
        self._frozen: dict[str, SavedPolicy] = {}

        def enlist(name: str, player: str, team: TeamSpec) -> None:
            if is_script(player):
                self._players[name] = load_script(player, team)
                return
            if name in frozen:
                saved = SavedPolicy.from_state(frozen[name])
            else:
                saved = SavedPolicies.load(player).for_team(team)
            with importing_for(player, parts.trust):
                self._frozen[name], self._players[name] = saved, saved.build(backend, parts)

        for team in teams:
            if not (settings := config.team(team.name)).learns:
                enlist(team.name, settings.play, team)

        league, shared = config.self_play, [team for team in teams if names.count(team.name) == 2]
        self._shared, self._rivals = {team.name for team in shared}, len(league.rivals)
        spare = range(self._pool_games if league.pool_size else 0, config.env.games)
        self._rival_games = spare[-league.rival_games :] if league.rivals and shared else ()
        if league.rivals and not self._rival_games:
            why = "the pool takes every game" if shared else "no learner plays both sides"
            warnings.warn(f"{why}, so self_play has no rivals", stacklevel=1)
        for (number, rival), team in product(enumerate(league.rivals), shared):
            enlist(f"rival {number} {team.name}", rival, team)

        self._pools: dict[str, OpponentPool] = {}
        if size := league.pool_size:
            for name in (team.name for team in shared):
                policy, interval = agents[name].policy, config.steps / size
                pool = OpponentPool(policy, interval, self._pool_games, backend, parts)
                self._pools[name] = self._players[f"past {name}"] = pool
            if not self._pools:
                warnings.warn("no learner plays both sides, so self_play has no pool", stacklevel=1)

        self._numbers = {name: number for number, name in enumerate(self._players)}
        self._mapping = np.tile([self._numbers[name] for name in names], (config.env.games, 1))

    @property
    def frozen_teams(self) -> dict[str, SavedPolicy]:
        """The fixed policies from other runs that control some of the teams, by team name."""
        return {t.name: self._frozen[t.name] for t in self._teams if t.name in self._frozen}

    def __iter__(self) -> Iterator[tuple[str, Policy, np.ndarray]]:
        """Yield (name, policy, mask) for each policy that takes part in training.

        The boolean mask has the shape [parallel games, teams], and is true where that policy
        controls the team.
        """
        return (
            (n, player, self._mapping == self._numbers[n]) for n, player in self._players.items()
        )

    def assign(self, games: np.ndarray, steps: int, rng: np.random.Generator) -> np.ndarray:
        """Choose opponents for the parallel games that are restarting, and return a seed for each.

        `games` holds their indices, and `steps` is the run's step count. Opponents change only in
        self-play, where some games are set aside for two kinds of opponent. The first few games
        (`self_play.pool_games`) are played against a past copy of the policy. The last few
        (`self_play.rival_games`) are played against a fixed policy sampled from `self_play.rivals`.
        """
        has_rival = games >= (self._rival_games[0] if self._rival_games else np.inf)
        resampled = np.flatnonzero(has_rival | (games < self._pool_games * bool(self._pools)))
        seeds = [sample_seeds(rng, resampled[0] if len(resampled) else len(games))]
        for row, next_row in pairwise([*resampled.tolist(), len(games)]):
            if has_rival[row]:
                self._give_a_side(games[row], f"rival {rng.integers(self._rivals)}", rng)
            else:
                self._give_a_side(games[row], "past", rng)
                for pool in self._pools.values():
                    pool.choose_copy(games[row], steps, rng)
            seeds.append(sample_seeds(rng, next_row - row))
        return np.concatenate(seeds)

    def _give_a_side(self, game: int, opponent: str, rng: np.random.Generator) -> None:
        on_the_right = rng.random() < 0.5
        for index, team in enumerate(self._teams):
            if team.role in self._shared:
                is_theirs = bool(team.twin) == on_the_right
                name = f"{opponent} {team.role}" if is_theirs else team.role
                self._mapping[game, index] = self._numbers[name]

    def get_state(self) -> State:
        return {
            "seats": self._mapping,  # [games, teams], each an index into "players"
            "players": {name: player.get_state() for name, player in self._players.items()},
            "frozen": {name: policy.to_state() for name, policy in self._frozen.items()},
            "pools": {name: pool.get_copies() for name, pool in self._pools.items()},
        }

    def set_state(self, state: State) -> None:
        self._mapping[:] = np.array([self._numbers.get(n, -1) for n in state["players"]])[
            state["seats"]
        ]
        if (self._mapping < 0).any():
            raise KeyError("the checkpoint has a player that the config lacks")
        for name, player in self._players.items():
            player.set_state(state["players"][name])
        for name, pool in self._pools.items():
            pool.set_copies(state["pools"][name])


class OpponentPool(NetworkPolicy):
    """A self-play opponent that plays past copies of the learning policy, one copy per episode.

    A copy is added every `interval` training steps (a constructor argument). The first of the
    parallel games samples a copy for each episode, and the others switch to that copy as they
    restart, so that they mostly share one forward pass.
    """

    def __init__(
        self, policy: NetworkPolicy, interval: float, games: int, backend: Backend, parts: Parts
    ) -> None:
        super().__init__(policy.spec, [], policy.algorithm, policy.mean_field, device=policy.device)
        self._policy, self._interval, self._backend, self._parts = policy, interval, backend, parts
        self._copies = [SavedPolicy.of(policy)]
        self._sampled = np.zeros(games, np.int64)  # the index of each game's copy
        self._loaded: dict[int, list[PolicyNetwork]] = {}
        self._spare: list[list[PolicyNetwork]] = []
        self._load()

    def choose_copy(self, game: int, steps: int, rng: np.random.Generator) -> None:
        """Choose which past copy of the policy plays the next episode of parallel game `game`.

        Game 0 samples one uniformly, after saving a new copy if one is due at training step
        `steps`. Every other game takes the copy that game 0 is using.
        """
        if game == 0:
            if steps >= len(self._copies) * self._interval:
                self._copies.append(SavedPolicy.of(self._policy))
            self._sampled[0] = rng.integers(len(self._copies))
        self._sampled[game] = self._sampled[0]
        self._load()

    def _load(self) -> None:
        """Load the weights of each past copy of the policy that is in use into a network.

        The networks of copies no longer in use are reused, since a new one would have to be
        compiled.
        """
        wanted = np.unique(self._sampled).tolist()
        self._spare += [self._loaded.pop(copy) for copy in self._loaded.keys() - wanted]
        for copy in wanted:
            if copy in self._loaded:
                continue
            saved = replace(self._copies[copy], spec=self.spec)  # whose names have been checked
            networks = (
                self._spare.pop()
                if self._spare
                else saved.build(self._backend, self._parts).networks
            )
            for network, weights in zip(networks, saved.weights, strict=True):
                network.set_weights(weights)
            self._loaded[copy] = list(networks)
        self.networks = [network for copy in wanted for network in self._loaded[copy]]

    def network_numbers(self, view: TeamView) -> np.ndarray:
        place = np.unique(self._sampled, return_inverse=True)[1][view.scene.games[view.rows]]
        return place * self.spec.networks + super().network_numbers(view)

    def get_copies(self) -> State:
        return {
            "copies": [copy.to_state() for copy in self._copies],
            "drawn": self._sampled.tolist(),
        }

    def set_copies(self, state: State) -> None:
        self._copies = [SavedPolicy.from_state(copy) for copy in state["copies"]]
        self._sampled[:] = state["drawn"]
        self._spare += [self._loaded.pop(copy) for copy in list(self._loaded)]
        self._load()
