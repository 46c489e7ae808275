"""Checks, before a new run starts, that its algorithm and its teams suit the game."""

from collections.abc import Sequence

from marl.agents.agent_spec import AgentSpec
from marl.config.schema import Config
from marl.envs.adapters.factory import GameFactory
from marl.envs.probing import check_one_step, share_their_reward
from marl.errors import MarlError


def check_axes(config: Config, games: GameFactory) -> None:
    """Check that a user's batched environment has not swapped the game and agent axes.

    Its arrays must have the shape [parallel games, agents]. If the two numbers are equal, a swap
    would go unnoticed. So in that case the environment is created with one game fewer, using the
    factory `games`, and the arrays from one step are checked.
    """
    count = config.env.games
    is_square = count > 1 and any(len(team.agents) == count for team in games.sources)
    if is_square and not games.is_built_in:
        check_one_step(games.open(count - 1))


def require_whole_teams(config: Config, games: GameFactory, specs: Sequence[AgentSpec]) -> None:
    """Raise if agents that appear to cooperate have been split into separate teams by accident.

    By default, agents are grouped into teams by their names. An algorithm such as QMIX trains each
    team on that team's reward alone, so a wrong split matters. A split looks accidental if some
    team has only one agent, or if the teams receive the same rewards in a short trial.

    `games` creates the environment for that trial, and `specs` describes each learning team.
    """
    teams = [p.team for p in specs if p.model.team_size and p.team.name not in config.teams]
    if len(teams) < 2 or games.is_batched or games.is_built_in:
        return
    names = [team.name for team in teams]
    if any(len(team.agents) == 1 for team in teams) or share_their_reward(games.open(1), names):
        agents = [agent for team in teams for agent in team.agents]
        listed = ", ".join(agents[:6]) + (", ..." if len(agents) > 6 else "")
        is_alike = len({(team.observation, team.actions, team.space) for team in teams}) == 1
        joining = f"teams.team.agents=[{listed}]" if is_alike else "env.pad=true"
        apart = " ".join(f"teams.{name}.play=learn" for name in names[:6])
        raise MarlError(
            f"{config.algorithm} trains each team on its own summed reward, and by their names "
            f"these agents make {len(teams)} teams. If they cooperate, join them with '{joining}'. "
            f"If the teams are meant, list them: {apart}"
        )


def require_known_channels(config: Config, specs: Sequence[AgentSpec]) -> None:
    """Raise if a convolutional network would read an image whose shape looks channels-first.

    The error asks the user to set `env.channels_first`, and nothing is checked once that is set.
    `specs` describes each learning team, including its observations.
    """
    if config.network.encoder != "conv" or config.env.channels_first is not None:
        return
    for team in (spec.team for spec in specs):
        match shape := team.observation.view_shape:
            case [first, height, last] if first < min(height, last) and (
                first <= 4 or height == last
            ):
                raise MarlError(
                    f"{team.name}'s image has the shape {shape}. If that is [channels, height, "
                    "width], set env.channels_first=true, and if it is [height, width, channels], "
                    "set env.channels_first=false"
                )
