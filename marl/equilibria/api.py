"""`marl.exploit`."""

from collections.abc import Sequence
from typing import cast

from marl.agents.policy import NetworkPolicy
from marl.envs.factories import Factory
from marl.envs.teams import team_named
from marl.equilibria.exact import judge, uniform_play
from marl.equilibria.learned import learned_gain
from marl.equilibria.limit import LimitStrategy, NotExactError
from marl.errors import MarlError, suggest
from marl.evaluation.contestants import OpenRun
from marl.evaluation.matches import Evaluator
from marl.evaluation.scores import Record
from marl.plans import settings_of
from marl.registry import Part
from marl.runs.folder import PathLike
from marl.system.progress import Progress

METHODS = ("auto", "exact", "learned")
STEPS = 300_000


def exploit(
    run: PathLike,
    *,
    team: str | None = None,
    method: str = "auto",
    steps: int | None = None,
    games: int | None = None,
    seed: int = 0,
    backend: str | None = None,
    device: str | None = None,
    overrides: str | Sequence[str] = (),
    env: Factory | None = None,
    progress: bool = False,
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
) -> Record:
    """What one agent gains in an episode by its best policy, while the others keep the run's.

    The result is what `marl exploit --json` prints. The method "exact" needs a `MeanFieldGame`.
    "learned" gives a lower bound in any game: a reply learns for `steps` of its own, and is scored
    in `games` other games. "auto" is exact if it can be. Without a `team`, each that learned is
    measured, and the one that gains most is reported. The other arguments are as for `evaluate`.
    """
    if (method := str(method).lower()) not in METHODS:
        raise MarlError(f"there is no method '{method}': {suggest(method, METHODS)}")
    for name, value, least in (("steps", steps, 1), ("games", games, 2), ("seed", seed, 0)):
        if value is not None and not (value >= least and value % 1 == 0):
            raise MarlError(f"{name} must be a whole number from {least}, not {value}")
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, overrides, parts)
    with Evaluator(opened, seed, env) as evaluator:
        budget = int(steps or STEPS), games and int(games), int(seed)
        found = measure(opened, evaluator, team, method, *budget, progress)
    return opened.heading() | found


def measure(
    run: OpenRun,
    evaluator: Evaluator,
    team: str | None = None,
    method: str = "exact",
    steps: int = STEPS,
    games: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Record:
    """`exploit`'s result for a run that is open, less the heading."""
    ours, teams, notes = run.own_contestant(), evaluator.teams, []
    settings = {own.name: settings_of(run.config, own) for own in teams}
    if team is not None and not settings[team_named(team, teams).name].learns:
        raise MarlError(f"{team} did not learn, but was played by {settings[team].play}")
    found: Record = {}
    if method != "learned":
        try:
            found, method = _exact(run, evaluator), "exact"
        except NotExactError as error:
            if method == "exact":
                raise
            notes += [str(error)] * bool(evaluator.model)
    if method != "exact":
        method = "learned"
        players = {
            n: ours if own.learns else run.contestant(own.play) for n, own in settings.items()
        }
        for index, own in enumerate(teams):
            if own.name in ([team] if team else ours.saved.policies):
                budget = steps, games, seed, Progress(progress)
                found[own.name] = learned_gain(run, evaluator, players, index, *budget)
        notes += [
            f"the reply did no better than {name}'s own policy, which shows no equilibrium: a "
            "longer one (--steps) may"
            for name, own in found.items()
            if own["gain"] <= 0
        ]
    if not found:
        raise MarlError(f"this game has none of the run's teams: {', '.join(ours.saved.policies)}")
    worst = max(found, key=lambda name: found[name]["exploitability"])
    return {"method": method, "team": worst, **found[worst], "teams": found, "notes": notes}


def _exact(run: OpenRun, evaluator: Evaluator) -> Record:
    if not (model := evaluator.model):
        raise NotExactError("the game offers no model, as a marl.MeanFieldGame does")
    if len(evaluator.teams) > 1:
        raise NotExactError("the crowd is split into teams")
    (team,), limit = evaluator.teams, evaluator.time_limit
    policy = cast(NetworkPolicy, run.own_contestant().policy(team))
    values = judge(model, LimitStrategy(policy, team, model), limit)
    return {
        team.name: {
            "exploitability": values.exploitability,
            "interval": [values.exploitability] * 2,
            "return": values.own,
            "uniform": judge(model, uniform_play(model), limit).exploitability,
        }
    }
