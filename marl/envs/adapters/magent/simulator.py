"""Steps MAgent2 games by calling their C++ engine directly, which avoids PettingZoo's dicts.

The engine checks nothing and aborts the process on an error, so every call is guarded here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marl.envs.adapters.magent import codes, native
from marl.envs.adapters.magent.engine import headcount, render, state
from marl.envs.adapters.magent.mirror import MINIMAPS, POSITION_FEATURES
from marl.envs.adapters.magent.specs import MAgentObservation, MAgentTeam
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.simulator import Arrays, Simulator, TeamArrays, blank_arrays, cleared
from marl.envs.spec.teams import spans_of
from marl.errors import MarlError, blaming


class MAgentGame(NamedTuple):
    """One unwrapped MAgent2 environment, with a description of each team's agents and spaces."""

    env: Any
    teams: tuple[MAgentTeam, ...]


class MAgentSimulator(Simulator):
    """Steps a batch of MAgent2 games by calling their C++ engine directly, for speed.

    A trained policy may expect smaller observations than the games give, for example without
    MAgent's optional overview of the whole map. The constructor's `views` argument handles this: it
    maps a team's name to the observation layout that its policy expects, and the rest is dropped.
    """

    can_render = True

    def __init__(
        self, games: Sequence[MAgentGame], views: Mapping[str, ObservationSpec] | None = None
    ) -> None:
        native.link()
        self.envs, self.games, self.metrics = [game.env for game in games], len(games), {}
        each = [[_seeing(t, (views or {}).get(t.name)) for t in game.teams] for game in games]
        self.specs, first = tuple(each[0]), self.envs[0]
        self._teams = [
            _Team(specs, first.env, handle, span.start)
            for handle, span, *specs in zip(first.handles, spans_of(each[0]), *each, strict=True)
        ]
        self._engines = np.array([env.env.game.value for env in self.envs], np.intp)
        self._buffers = blank_arrays(self.specs, self.games)
        self._cycles_left = np.zeros(self.games, np.int64)  # 0 in a game that is over

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> Arrays:
        with blaming("the environment's reset"):
            for game, seed in zip(games.tolist(), seeds.tolist(), strict=True):
                env, self._cycles_left[game] = self.envs[game], 0
                env.env.set_seed(seed)
                env.env.reset()
                env.generate_map()
                for handle, span in zip(env.handles, spans_of(self.specs), strict=True):
                    ids = env.env.get_agent_id(handle)
                    if not ((span.start <= ids) & (ids < span.stop)).all():
                        raise MarlError("the environment has other agents than when it was made")
                self._cycles_left[game] = max(1, min(env.max_cycles, 2**62))
        arrays = cleared(self._buffers, len(games))
        for team, team_arrays in zip(self._teams, arrays.values(), strict=True):
            team.read(self._engines, games.astype(np.int64), np.arange(len(games)), team_arrays)
            team_arrays["reward"][:] = team_arrays["truncated"][:] = 0
        return arrays

    def step_wait(self) -> Arrays:
        actions, playing = self._actions, self._playing
        engines, left = self._engines, self._cycles_left
        rows = np.arange(self.games) if playing is None else playing.nonzero()[0]
        if not left[rows].all():
            raise MarlError("the game is over or has not begun: reset it before stepping")
        # All are checked first, since the engine keeps an action that it was given over a reset.
        chosen = [team.translate(engines, rows, actions[team.spec.name]) for team in self._teams]
        for team, orders in zip(self._teams, chosen, strict=True):
            native.act(engines, rows, team.group, orders)
        wiped_out, arrays = np.zeros(self.games, np.int32), cleared(self._buffers, self.games)
        native.step(engines, rows, wiped_out)
        left[rows] -= 1
        is_out_of_time = (left == 0)[:, None]
        for team, team_arrays in zip(self._teams, arrays.values(), strict=True):
            team.read(engines, rows, rows, team_arrays)
            team_arrays["truncated"][:] = is_out_of_time
        for row in wiped_out.nonzero()[0]:  # which ends the game for the winners too
            left[row] = 0
            for team_arrays in arrays.values():
                team_arrays["terminated"][row] = True
        native.clear_dead(engines, rows)  # only now: a minimap of an emptied team is NaN
        return arrays

    def positions(self) -> np.ndarray:
        positions = np.full((self.games, spans_of(self.specs)[-1].stop, 2), np.nan)
        for env, game_positions in zip(self.envs, positions, strict=True):
            for handle in env.handles:
                game_positions[env.env.get_agent_id(handle)] = env.env.get_pos(handle)
        return positions.reshape(-1, 2)

    def edges(self) -> None:
        """Return None, since MAgent games have no neighbour graph."""

    def states(self, games: np.ndarray) -> np.ndarray:
        return np.array([state(self.envs[game]).ravel() for game in games])

    def survivors(self, games: np.ndarray) -> np.ndarray:
        return np.array([headcount(self.envs[game]) for game in games])

    def render(self, game: int) -> Any:
        return render(self.envs[game])


class _Team:
    """One team's link to MAgent2's C++ engine, which sends actions and reads back the results.

    One instance serves that team in all parallel games. It reuses a single observation buffer for
    all of them, so that the buffer stays in the CPU's cache.
    """

    def __init__(self, specs: Sequence[MAgentTeam], engine: Any, handle: Any, start: int) -> None:
        self._specs = specs  # one for each game, since a mirror depends on the size of the map
        self.spec = spec = specs[0]
        self.group, self._start = handle.value, start
        view, (features,) = engine.get_view_space(handle), engine.get_feature_space(handle)
        agents, observation = len(spec.agents), spec.observation
        columns = _columns(observation, view, features)
        weights = np.zeros(view[2], np.float32)
        if observation.health_levels:
            weights[_channels(observation, view)] = codes.weights(
                observation.view_shape[2], observation.health_levels
            )
        self._weights = tuple(weights)
        self._order = spec.action_order.astype(np.int32)
        self._reading = (
            np.array([columns[each.mirrored_columns] for each in specs], np.uint32),
            np.empty((agents, np.prod(view)), np.float32),
            np.empty((agents, features), np.float32),
            observation.blank(agents if observation.health_levels else 0),
            np.empty(agents, np.float32),
            np.empty(agents, bool),
            np.empty(2, np.intp),
        )

    def translate(self, engines: np.ndarray, games: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the team's actions, [games, agents], in the format of MAgent2's C++ engine.

        That format uses the engine's own action numbers, and lists the living agents first, in the
        engine's order. `engines` has the memory address of every game's engine, and `games` says
        which games to convert. Raises MarlError if an action is out of range.
        """
        actions, team = np.array(actions, np.int64), (self.group, self._start)
        chosen = np.empty((len(engines), len(self.spec.agents)), np.int32)
        if actions.shape != chosen.shape or not native.translate(
            engines, games, *team, self._order, actions, chosen
        ):
            raise MarlError(f"{self.spec.name}'s actions must be from 0 to {self.spec.actions - 1}")
        return chosen

    def read(
        self, engines: np.ndarray, games: np.ndarray, rows: np.ndarray, arrays: TeamArrays
    ) -> None:
        """Copy the team's observations, rewards and flags from MAgent2's engines into `arrays`.

        Game `games[i]`, whose engine's memory address is in `engines`, is written at index
        `rows[i]` of each array.
        """
        out = arrays["alive"], arrays["observation"], arrays["reward"], arrays["terminated"]
        team = self.group, self._start
        native.read(engines, games, rows, *team, self._reading, self._weights, out)
        if self.spec.observation.features:
            for game, row in zip(games, rows, strict=True):
                self._specs[game].mirror_position(arrays["observation"][row])


def _channels(spec: MAgentObservation, view: Sequence[int]) -> np.ndarray:
    """Return the indices of the channels of MAgent2's image observation that the policy uses.

    `view` is the image's (height, width, channels), and `spec` is the layout that the policy
    expects. If `spec` has fewer channels, the minimaps (MAgent's optional coarse pictures of the
    whole map) are left out. Otherwise all channels are kept.
    """
    channels = np.arange(view[2])
    return np.delete(channels, MINIMAPS) if view[2] > spec.view_shape[2] else channels


def _columns(spec: MAgentObservation, view: Sequence[int], features: int) -> np.ndarray:
    """Return the indices of the entries of a raw MAgent2 observation that should be stored.

    A raw observation is a flattened grid of shape `view`, (height, width, channels), followed by
    `features` further numbers. `spec` describes which parts are wanted. If `spec` compresses each
    grid cell to one integer, the result is simply the index of every cell.
    """
    if spec.health_levels:
        return np.arange(view[0] * view[1])
    cells = np.arange(np.prod(view)).reshape(view)
    after = cells.size + np.arange(features)
    if spec.features == POSITION_FEATURES:
        after = after[-POSITION_FEATURES:]
    return np.concatenate([cells[..., _channels(spec, view)].ravel(), after[: spec.features]])


def _seeing(team: MAgentTeam, view: ObservationSpec | None) -> MAgentTeam:
    """Return a team's description, changed to use the observation layout of a trained policy.

    `view` is that layout. It is adopted only if it is a MAgent grid with the same height and width
    as the team's own, so that the two differ only in optional extras. If it is not, or is None,
    `team` is returned unchanged.
    """
    if (
        isinstance(view, MAgentObservation)
        and view.view_shape[:2] == team.observation.view_shape[:2]
    ):
        return replace(team, observation=view)
    return team
