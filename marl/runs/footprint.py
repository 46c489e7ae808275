"""Estimates the memory that a run will take, itemised so that an error can say what to reduce."""

import math
from collections import Counter
from collections.abc import Sequence

from marl.agents.policy import ROWS_AT_ONCE
from marl.core.specs import ALIVE, NetworkSpec
from marl.envs.spec.teams import TeamSpec

PROCESS_BYTES = 500_000_000  # Python and a framework
WORKER_BYTES = 150_000_000  # Python and an environment's libraries
WEIGHT_COPIES = 10  # acting, online, target, Adam's two, the gradient, and a checkpoint's
AGENT_BYTES = 250  # an agent's keys, flags and returns, in the tables and in a round's views
ACTING_COPIES = 4  # of a row, while the mean action is computed and an action is sampled
BATCH_COPIES = 4  # now and next, before and after they are packed


def of_network(spec: NetworkSpec, copies: int, batch_size: int, length: int = 1) -> Counter[str]:
    """Estimate the memory needed to train the network that `spec` describes.

    Returns a dict of two sizes in bytes, under labels for error messages. The first is for the
    weights, which are held `copies` times (online network, target network, optimiser and so on).
    The second is for one batch, which has `batch_size` sequences of `length` steps.
    """
    weights = spec.size
    row = BATCH_COPIES * _input_size(spec) + 2 * activations(spec)
    return Counter(
        {
            f"the network's {weights:,} weights (see its layers)": 4 * weights * copies,
            f"learner.batch_size={batch_size:,}": 4 * row * batch_size * length,
        }
    )


def activations(spec: NetworkSpec) -> int:
    """Roughly how many activations the network `spec` computes for one agent at one step."""
    widths = {name: shape[0] for name, shape in spec.shapes.items() if name.endswith("bias")}
    pixels = math.prod(spec.inputs.get("observation", ())[:2])
    dense = sum(width * (pixels if "conv" in name else 1) for name, width in widths.items())
    agents = spec.inputs[ALIVE][0] if spec.pools_team else 1
    return agents * dense + 2 * spec.entities * (spec.entity_units + spec.entity_heads)


def _input_size(spec: NetworkSpec) -> int:
    return sum(map(math.prod, spec.inputs.values()))


def of_acting(spec: NetworkSpec, agents: int) -> int:
    """Estimate the bytes that the network `spec` needs to choose actions for `agents` agents.

    It counts inputs, outputs and activations, but not weights.
    """
    row = _input_size(spec) + sum(spec.all_outputs.values())
    return 4 * (ACTING_COPIES * agents * row + min(agents, ROWS_AT_ONCE) * activations(spec))


def of_games(teams: Sequence[TeamSpec], games: int) -> Counter[str]:
    """Estimate the memory that the agents take up when a game is run in parallel copies.

    `teams` describes the game's agents, and `games` is the number of copies. The estimate covers
    each agent's observations and bookkeeping. It is returned in bytes, as a dict with one entry
    whose key is a label for error messages, such as "env.games=4 games of 128 agents".
    """
    size = 0
    for team in teams:
        row = team.observation.blank(1)
        seen = 2 * row.nbytes + team.observation.decode(row).nbytes
        size += len(team.agents) * (AGENT_BYTES + seen + 3 * team.actions)
    agents = sum(len(team.agents) for team in teams)
    return Counter({f"env.games={games:,} games of {agents:,} agents": games * size})
