"""Numba-compiled loops over many MAgent2 games, which call its engine's C interface directly.

MAgent2's Python wrappers cost twice what the engine does. In every function, `engines` holds the
memory address of each game's engine, and `games` are indices into that array. `group` is the
engine's id of a team, and `start` is the engine's id of that team's first agent.
"""

import ctypes
from functools import cache

import numpy as np
from llvmlite.binding import add_symbol
from numba.types import ExternalFunction, intc, intp

from marl.envs.adapters.magent.codes import encode_cells
from marl.system.jit import jit

_set_action = ExternalFunction("env_set_action", intc(intp, intc, intp))
_step = ExternalFunction("env_step", intc(intp, intp))
_get_info = ExternalFunction("env_get_info", intc(intp, intc, intp, intp))
_get_reward = ExternalFunction("env_get_reward", intc(intp, intc, intp))
_get_observation = ExternalFunction("env_get_observation", intc(intp, intc, intp))
_clear_dead = ExternalFunction("gridworld_clear_dead", intc(intp))
_COUNT, _IDS, _ALIVE = (np.frombuffer(name + b"\0", np.uint8) for name in (b"num", b"id", b"alive"))


@cache
def link() -> None:
    """Tell numba where the engine's C functions are. Call this before any compiled loop here."""
    from magent2.c_lib import _LIB

    for function in (_set_action, _step, _get_info, _get_reward, _get_observation, _clear_dead):
        address = ctypes.cast(getattr(_LIB, function.symbol), ctypes.c_void_p)
        add_symbol(function.symbol, address.value)


@jit
def _members(engine: int, group: int, start: int) -> np.ndarray:
    """Return the indices of a team's agents, in the order in which MAgent2's C++ engine keeps them.

    They count from 0 within the team, and cover the living agents and those who died in the latest
    step. `engine` is the engine's memory address, `group` is the team's id, and `start` is the id
    of the team's first agent.
    """
    count = np.empty(1, np.int32)
    _get_info(engine, group, _COUNT.ctypes.data, count.ctypes.data)
    ids = np.empty(count[0], np.int32)
    _get_info(engine, group, _IDS.ctypes.data, ids.ctypes.data)
    for place in range(len(ids)):
        ids[place] -= start
    return ids


@jit
def translate(
    engines: np.ndarray,
    games: np.ndarray,
    group: int,
    start: int,
    order: np.ndarray,
    actions: np.ndarray,
    chosen: np.ndarray,
) -> bool:
    """Convert one team's actions to the format of MAgent2's C++ engine, for several games.

    The input is `actions` and the output is written into `chosen`, both [games, agents]. The output
    lists the living agents first, in the engine's order, and action a becomes `order[a]`. Returns
    True, or False if an action is out of range.

    `engines` has the memory address of every game's engine, and `games` says which games to
    convert. `group` is the team's id, and `start` is the id of its first agent.
    """
    for game in games:
        for place, member in enumerate(_members(engines[game], group, start)):
            if not 0 <= actions[game, member] < len(order):
                return False
            chosen[game, place] = order[actions[game, member]]
    return True


@jit
def act(engines: np.ndarray, games: np.ndarray, group: int, chosen: np.ndarray) -> None:
    """Send one team's actions for the next step to MAgent2's C++ engine, for several games.

    `engines` has the memory address of every game's engine, `games` says which games to act in, and
    `group` is the team's id. `chosen` has the actions, as [games, agents], with the agents already
    in the engine's order.
    """
    for game in games:
        _set_action(engines[game], group, chosen[game].ctypes.data)


@jit
def step(engines: np.ndarray, games: np.ndarray, wiped_out: np.ndarray) -> None:
    """Step each of `games`, and set its entry of `wiped_out` to whether a team was wiped out.

    `games` are indices into `engines`, the memory addresses of the games' MAgent2 engines.
    """
    for game in games:
        _step(engines[game], wiped_out[game:].ctypes.data)


@jit
def clear_dead(engines: np.ndarray, games: np.ndarray) -> None:
    for game in games:
        _clear_dead(engines[game])


@jit
def read(
    engines: np.ndarray,
    games: np.ndarray,
    rows: np.ndarray,
    group: int,
    start: int,
    reading: tuple[np.ndarray, ...],
    weights: tuple[float, ...],
    out: tuple[np.ndarray, ...],
) -> None:
    """Copy one team's latest step results out of MAgent2's C++ engine, for several games.

    They go into `out`, the arrays (alive, observation, reward, terminated), each
    [games, agents, ...]. Game `games[i]` is written at index `rows[i]`. `engines` has the memory
    address of every game's engine, `group` is the team's id, and `start` is its first agent's id.

    `reading[0]` lists, for each game, which entries of an observation to keep, and the rest of
    `reading` is scratch space. If the team stores observations compressed, each grid cell is first
    reduced to one integer, by a dot product with `weights`.
    """
    columns, views, features, codes, rewards, lives, places = reading
    alive, observation, reward, terminated = out
    places[0], places[1] = views.ctypes.data, features.ctypes.data
    for game, row in zip(games, rows):  # noqa: B905 (numba has no `strict`)
        game_columns = columns[game]
        members = _members(engines[game], group, start)
        if not len(members):
            continue
        _get_info(engines[game], group, _ALIVE.ctypes.data, lives.ctypes.data)
        _get_reward(engines[game], group, rewards.ctypes.data)
        _get_observation(engines[game], group, places.ctypes.data)
        encode_cells(views.reshape(-1), weights, codes[: len(members)].reshape(-1))
        for place, member in enumerate(members):
            alive[row, member], reward[row, member] = True, rewards[place]
            terminated[row, member] = not lives[place]
            if codes.size:
                found, stored = codes[place], observation[row, member]
                for index in range(len(game_columns)):
                    stored[index] = found[game_columns[index]]
                continue
            for index, column in enumerate(game_columns):
                past = column - views.shape[1]
                seen = views[place, column] if past < 0 else features[place, past]
                observation[row, member, index] = seen
