"""The memory that a run will take, known from its settings and one game."""

from collections import Counter
from collections.abc import Sequence

from marl.agents.blueprint import Blueprint
from marl.agents.learning import history, replay_rows
from marl.config.schema import Config
from marl.envs import codecs
from marl.envs.teams import TeamSpec
from marl.specs import NetworkSpec

PROCESS_BYTES = 500e6  # Python and a framework
WEIGHT_COPIES = 10  # acting, online, target, Adam's two, the gradient, and a checkpoint's
BATCH_COPIES = 4  # now and next, before and after they are packed
BOOKKEEPING_BYTES = 36  # of a replay row: its action, reward, flags, links and priority


def of_processes(config: Config) -> Counter[str]:
    return Counter({f"replicas={config.replicas}": int(_processes(config) * PROCESS_BYTES)})


def of_games(config: Config, teams: Sequence[TeamSpec]) -> Counter[str]:
    """Each agent's observation, as the environment makes it and as it is kept."""
    game = sum(len(team.agents) * (_dense_bytes(team) + _stored_bytes(team)) for team in teams)
    return Counter({_games(config): _processes(config) * config.env.games * game})


def of_network(config: Config, spec: NetworkSpec, copies: int, rows: int) -> Counter[str]:
    """`copies` of the network, and one batch of that many rows passing through it."""
    weights = 4 * sum(spec.sizes) * copies * config.replicas
    batch = 4 * rows * (BATCH_COPIES * spec.input_size + 2 * spec.activations)
    size = f"learner.batch_size={config.learner.batch_size:,}"
    return Counter(
        {f"the network's {sum(spec.sizes):,} weights (see its layers)": weights, size: batch}
    )


def of_agent(config: Config, team: TeamSpec, blueprint: Blueprint, in_play: int) -> Counter[str]:
    spec = blueprint.network
    copies = blueprint.networks * (WEIGHT_COPIES + config.self_play.pool_size)
    rows = config.learner.batch_size * (history(config) if spec.gru_units else 1)
    capacity, filled = replay_rows(config, in_play)
    frame = _stored_bytes(team) + 4 * (spec.mean_actions + spec.gru_units) + team.actions
    replay = capacity * BOOKKEEPING_BYTES + filled * frame
    return of_network(config, spec, copies, rows) + Counter(
        {
            f"replay.capacity={config.replay.capacity:,}": _processes(config) * replay,
            _games(config): _processes(config) * in_play * 4 * spec.activations,
        }
    )


def _processes(config: Config) -> int:
    return config.replicas if config.backend == "torch" else 1


def _games(config: Config) -> str:
    return f"env.games={config.env.games:,} games of this size"


def _dense_bytes(team: TeamSpec) -> int:
    return 4 * (team.observation.view_size + team.observation.features)


def _stored_bytes(team: TeamSpec) -> int:
    return codecs.blank(team.observation, 1).nbytes
