"""Adapts VMAS, the vectorised multi-agent physics simulator, to the `BatchedEnv` interface.

VMAS needs PyTorch, even when training uses TensorFlow.
"""

import importlib.util
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from marl.config.built_ins import VMAS_LONGER_STEPS, VMAS_STEPS
from marl.envs.spec.batched import BatchedEnv, Team
from marl.envs.spec.conversion import as_numbers
from marl.envs.spec.teams import stem
from marl.errors import MarlError, blaming, suggest
from marl.system.imports import import_extra
from marl.system.trust import import_part, require_trusted_file

RESERVED_SETTINGS = ("num_envs", "seed", "wrapper", "dict_spaces", "terminated_truncated")


def is_scenario(found: Any) -> bool:
    """Whether `found` is a subclass of VMAS's `BaseScenario`. VMAS need not be installed."""
    bases = found.__mro__ if isinstance(found, type) else ()
    return any(base.__module__ == "vmas.simulator.scenario" for base in bases)


def find_scenario(name: str) -> Any:
    """Import the VMAS scenario class that `name` gives as FILE.py or module:Class.

    Any other `name` is taken for one of VMAS's built-in scenarios, and is returned unchanged.
    """
    if name.endswith(".py"):
        require_trusted_file(path := Path(name).expanduser(), name, "env.id")
        if not path.is_file():
            raise MarlError(f"env.id: there is no file {name}; VMAS's own scenarios need no '.py'")
        spec: Any = importlib.util.spec_from_file_location(path.stem, path)
        with blaming(f"env.id: {name}"):
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        found = getattr(module, "Scenario", None)
    elif ":" in name:
        found = import_part(name, "env.id", is_scenario)
    else:
        return name
    if not is_scenario(found):
        raise MarlError(f"env.id: {name} must give `Scenario`, a subclass of VMAS's BaseScenario")
    return found


class Vmas(BatchedEnv):
    """Runs a VMAS scenario, given by name or as a class, as a `BatchedEnv`.

    The constructor's `games` argument is the number of parallel worlds, and its other keyword
    arguments go to `vmas.make_env`. Agents make a team if they have the same spaces, and the same
    name apart from its number, as agent_0 and agent_1 do.
    """

    def __init__(self, scenario: str | type, /, games: int, **settings: Any) -> None:
        vmas, self._torch = import_extra("vmas", "vmas"), import_extra("torch", "vmas")
        known = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]
        if isinstance(scenario, str) and scenario not in known:
            raise MarlError(
                f"env.id: VMAS has no scenario '{scenario}': {suggest(scenario, known)}"
            )
        if reserved := settings.keys() & set(RESERVED_SETTINGS):
            key = next(iter(reserved))
            raise MarlError(f"env.kwargs cannot set VMAS's {key}; see env.games and seed")
        settings = {"max_steps": VMAS_LONGER_STEPS.get(str(scenario), VMAS_STEPS)} | settings
        self._generators = vmas.simulator.environment.Environment.vmas_random_state
        self._device = self._torch.device(settings.get("device", "cpu"))
        with self._seeded(0):
            self._env = env = vmas.make_env(
                scenario if isinstance(scenario, str) else scenario(),
                games,
                terminated_truncated=True,
                **settings,
            )
        self._members: dict[str, list[int]] = {}
        kinds: dict[str, tuple[Any, Any]] = {}
        for index, agent in enumerate(env.agents):
            kind = _space(env.observation_space[index]), _space(env.action_space[index])
            name, copies = stem(agent.name), 1
            while kinds.setdefault(name, kind) != kind:
                copies += 1
                name = f"{stem(agent.name)}{copies}"
            self._members.setdefault(name, []).append(index)
        self.teams = {
            name: Team(len(indices), *kinds[name]) for name, indices in self._members.items()
        }
        self._rng = np.random.default_rng(0)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> dict[str, dict[str, Any]]:
        env, self._rng = self._env, np.random.default_rng(seeds)
        with self._seeded(int(self._rng.integers(2**32))):
            if len(games) == env.num_envs:
                return self._seen(env.reset(), games)
            for game in np.asarray(games).tolist():
                env.reset_at(game, return_observations=False)
            (observations,) = env.get_from_scenario(True, False, False, False)
        return self._seen(observations, games)

    def step(self, actions: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
        orders = {
            index: self._torch.tensor(actions[name][:, member], device=self._env.device)
            for name, indices in self._members.items()
            for member, index in enumerate(indices)
        }
        with self._seeded(int(self._rng.integers(2**32))):
            observations, rewards, terminated, truncated, infos = self._env.step(
                [orders[index] for index in range(len(orders))]
            )
        results = self._seen(observations, slice(None))
        for name, indices in self._members.items():
            results[name] |= {
                "reward": _stacked([rewards[index] for index in indices], slice(None)),
                "terminated": terminated.reshape(-1),
                "truncated": truncated.reshape(-1),
                "info": _info_metrics([infos[index] for index in indices], self._env.num_envs),
            }
        return results

    def render(self, game: int) -> Any:
        return self._env.render(mode="rgb_array", env_index=game)

    def close(self) -> None:
        if self._env.viewer:
            self._env.viewer.close()

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Seed VMAS's random number generators, for the calls made inside this `with` block.

        All of a process's VMAS environments share those generators. VMAS's own `seed` method is
        avoided, since it would also permanently reseed the caller's generators on every GPU.
        """
        torch, gpus = self._torch, [self._device] if self._device.type == "cuda" else []
        self._generators[:] = (
            torch.Generator().manual_seed(seed).get_state(),
            np.random.RandomState(seed).get_state(),
            random.Random(seed).getstate(),
        )
        with torch.random.fork_rng(gpus, enabled=bool(gpus)):
            for gpu in gpus:
                torch.cuda.set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
            yield

    def _seen(self, observations: Sequence[Any], games: Any) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "observation": _stacked([observations[index] for index in indices], games),
                "position": _stacked([self._env.agents[i].state.pos for i in indices], games),
            }
            for name, indices in self._members.items()
        }


def _stacked(each: Sequence[Any], games: Any) -> Any:
    """Stack per-agent VMAS tensors into a numpy array of [games, agents, ...].

    `each` has one [games, ...] tensor for each agent, or one dict of them, which gives a dict of
    arrays. `games` is the indices or slice of the games to keep.
    """
    if isinstance(each[0], Mapping):
        return {key: _stacked([value[key] for value in each], games) for key in each[0]}
    return np.stack([value.detach().cpu().numpy()[games] for value in each], axis=1)


def _info_metrics(infos: Sequence[Mapping[str, Any]], games: int) -> dict[str, np.ndarray]:
    """Return the numeric entries of a team's `infos` as metrics, each [games, agents].

    `infos` has one dict for each agent. An entry is kept only if every agent has it, with one
    number for each of the `games` parallel games.
    """
    metrics = {}
    for key in infos[0]:
        arrays = [as_numbers(info.get(key)) for info in infos]
        columns = [array.ravel() for array in arrays if array is not None and array.size == games]
        if len(columns) == len(infos):
            metrics[key] = np.stack(columns, axis=1)
    return metrics


def _space(old: Any) -> spaces.Space[Any]:
    """Convert a space of the old `gym` library, which VMAS still uses, to a Gymnasium space."""
    match type(old).__name__:
        case "Dict":
            return spaces.Dict({key: _space(child) for key, child in old.items()})
        case "Discrete":
            return spaces.Discrete(old.n)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(old.nvec)
    return spaces.Box(old.low.astype(np.float32), old.high.astype(np.float32))
