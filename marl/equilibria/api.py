"""`marl.exploit`: measures a run's exploitability, exactly or by a learned best response."""

import math
from collections.abc import Sequence

from marl.agents.scripted import is_script
from marl.envs.adapters.lookup import Factory
from marl.envs.spec.teams import team_named
from marl.equilibria.exact import describe_flow, judge, uniform_play
from marl.equilibria.learned import Trial, learned_returns
from marl.equilibria.limit import flow_of
from marl.equilibria.passes import NotExactError
from marl.errors import MarlError, suggest
from marl.evaluation.contestants import (
    Contestant,
    TrainedContestant,
    find_contestant,
    own_contestant,
)
from marl.evaluation.matches import Evaluator, Players
from marl.evaluation.scores import Record, mean_interval
from marl.registry import Part
from marl.runs.folder import PathLike
from marl.runs.opening import OpenRun, with_room_for_entities
from marl.runs.policies import SavedPolicies
from marl.system.progress import Progress

METHODS = ("auto", "exact", "learned")
ROUNDING = 1e-9  # of a sum of rewards
CLOSEST = 1e-5  # the relative difference at which the solver tells two returns apart


@with_room_for_entities
def exploit(
    run: PathLike,
    *,
    team: str | None = None,
    method: str = "auto",
    steps: int | None = None,
    games: int | None = None,
    seed: int = 0,
    optimum: PathLike | None = None,
    backend: str | None = None,
    device: str | None = None,
    overrides: str | Sequence[str] = (),
    env: Factory | None = None,
    progress: bool = False,
    network: Part = None,
    mean_field: Part = None,
    algorithm: Part = None,
    trust: bool = False,
) -> Record:
    """Measure a run's exploitability, which is 0 at a Nash equilibrium.

    Exploitability is the return that one agent gains in an episode by a best response, while the
    others keep the run's policy. It returns the dict that `marl exploit --json` prints.

    The `method` "exact" uses dynamic programming, and needs a game with a model. "learned" gives
    a lower bound in any game: a best response trains for `steps` steps, and is scored in `games`
    new episodes. By default it trains until it stops improving, within a limit. "auto" is exact if
    it can be. Without a `team`, each team that learned is measured, and the one that gains most is
    reported. `optimum` is a run that solved the same game for its optimum. The result's
    "efficiency" then places this run's exact return between the equilibrium's (0) and that (1).

    `overrides` change the environment or how the run plays, as in "env.kwargs.map_size=80", and
    `env` is a function that makes an environment in place of the run's own. If the run had a custom
    `network`, `mean_field` estimator or `algorithm`, pass it again, or it is imported by its saved
    name. `trust` allows importing any code that the run names.
    """
    if (method := str(method).lower()) not in METHODS:
        raise MarlError(f"there is no method '{method}': {suggest(method, METHODS)}")
    if optimum and method == "learned":
        raise MarlError("only an exact return can be placed against an optimum")
    for name, value, least in (("steps", steps, 1), ("games", games, 2), ("seed", seed, 0)):
        if value is not None and not (value >= least and value % 1 == 0):
            raise MarlError(f"{name} must be a whole number from {least}, not {value}")
    parts = {"network": network, "mean_field": mean_field, "algorithm": algorithm}
    opened = OpenRun(run, backend, device, overrides, parts, trust=trust)
    with Evaluator(opened, seed, env) as evaluator:
        budget = steps and int(steps), games and int(games), int(seed)
        found = measure(opened, evaluator, team, "exact" if optimum else method, *budget, progress)
        if optimum:
            best = OpenRun(optimum, backend, device, trust=trust)
            found |= _placed(found, opened, best, evaluator.factory)
    return opened.heading() | found


def measure(
    run: OpenRun,
    evaluator: Evaluator,
    team: str | None = None,
    method: str = "exact",
    steps: int | None = None,
    games: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Record:
    """Measure the exploitability of a loaded `run`, in the environment that `evaluator` holds.

    `method` is "exact" (dynamic programming), "learned" (a best response trains for `steps` steps,
    and is scored in `games` episodes) or "auto" (exact if possible). A `team` of None means every
    team that learned. It returns `marl.exploit`'s dict, less the run's name and training steps.
    """
    teams, notes = evaluator.teams, list[str]()
    if team is not None and not (settings := run.config.team(team_named(team, teams).name)).learns:
        raise MarlError(f"{team} did not learn, but was played by {settings.play}")
    found: Record = {}
    if method != "learned":
        try:
            found, method = _exact(run, evaluator), "exact"
        except NotExactError as error:
            if method == "exact":
                raise
            if evaluator.model:
                notes.append(str(error))
    if method != "exact":
        method, players = "learned", _as_in_training(run, evaluator, notes)
        wanted, shown = [team] if team else own_contestant(run).saved.policies, Progress(progress)
        trials = {
            spec.name: learned_returns(run, evaluator, players, index, steps, games, seed, shown)
            for index, spec in enumerate(teams)
            if spec.name in wanted
        }
        if not trials:
            raise MarlError(f"this game has none of the run's teams: {', '.join(wanted)}")
        found = {name: _describe(trial, len(trials)) for name, trial in trials.items()}
        notes += [
            f"the result for {name} is inconclusive: no sure gain was found, but that does not "
            "prove an equilibrium. A best response with more --steps, or more --games to score "
            "it, may show a gain"
            for name, record in found.items()
            if not record["conclusive"]
        ]
    worst = max(found, key=lambda name: found[name]["exploitability"])
    return {"method": method, "team": worst, **found[worst], "teams": found, "notes": notes}


def _exact(run: OpenRun, evaluator: Evaluator) -> Record:
    model, flow = flow_of(run, evaluator)
    found, tree = describe_flow(model, flow), flow.tree
    del flow  # before uniform play's takes as much memory
    found |= {"interval": [found["exploitability"]] * 2, "conclusive": True}
    found["uniform"] = judge(model, uniform_play(model), tree).exploitability
    return {evaluator.teams[0].name: found}


def _placed(found: Record, run: OpenRun, optimum: OpenRun, game: Factory) -> Record:
    """Place the return in `found`, which is `run`'s, between an equilibrium's and the optimum's.

    `game` makes the game that `run` was judged in, and `optimum` must have solved that one.
    """
    if "equilibrium" not in (solution := optimum.folder.read_solution()):
        raise MarlError(f"{optimum.name} is no finished run of `marl solve --goal optimum`")
    # Names and settings cannot tell whether two games are one, but a policy's results in them can.
    optimum.config = optimum.config.model_copy(update={"env": run.config.env})
    refusal = f"{optimum.name} is the optimum of another game than {run.name} plays"
    try:
        with Evaluator(optimum, 0, game) as evaluator:
            again = describe_flow(*flow_of(optimum, evaluator))
    except MarlError as error:
        raise MarlError(f"{refusal} ({error})") from error
    low, high = solution["equilibrium"]["return"], solution["return"]
    least = CLOSEST * max(abs(low), abs(high), solution["exploitability"])
    if any(abs(again[key] - solution[key]) > least for key in ("return", "exploitability")):
        raise MarlError(refusal)
    doubt = f"{optimum.name} has not converged, so both ends of the efficiency's scale may be off"
    return {
        "equilibrium_return": low,
        "optimum_return": high,
        "efficiency": (found["return"] - low) / (high - low) if high - low > least else None,
        "notes": found["notes"] + ([] if solution["converged"] else [doubt]),
    }


def _as_in_training(run: OpenRun, evaluator: Evaluator, notes: list[str]) -> Players:
    """Return the player for each team, by team name, as the teams were played in `run`'s training.

    A team that learned gets the run's trained policy. Any other gets the scripted policy, or the
    frozen policy from another run, that played it. If `run` kept no copy of a frozen policy, it is
    loaded from that other run, which may have changed since, and a warning is appended to `notes`.
    """
    ours, players = own_contestant(run), dict[str, Contestant]()
    for team in evaluator.teams:
        if (settings := run.config.team(team.name)).learns:
            players[team.name] = ours
        elif copy := ours.saved.frozen.get(team.name):
            saved = SavedPolicies(ours.saved.teams, {team.name: copy}, settings.play)
            players[team.name] = TrainedContestant(settings.play, None, saved, ours.options, run)
        elif is_script(settings.play):
            players[team.name] = Contestant(settings.play, named_by=run)
        else:  # before format 3, a result had no copy of it
            players[team.name] = find_contestant(run, settings.play)
            notes.append(f"{team.name} is played by {settings.play} as that run is now")
    return players


def _describe(trial: Trial, among: int) -> Record:
    """Summarise one team's exploitability as a dict, with the mean gain and its 95% interval.

    `trial` holds one agent's returns with and without a best response. `among` is the number of
    teams measured. Only the largest of their gains is reported, so the interval is widened
    (Bonferroni) to correct for that many comparisons.
    """
    gains = trial.gains
    interval = mean_interval(gains.tolist(), among) or [-math.inf, math.inf]
    return {
        "exploitability": max(float(gains.mean()), 0.0),
        "interval": interval,
        "conclusive": bool(interval[0] > ROUNDING * abs(trial.usual.mean())),
        "gain": float(gains.mean()),
        "return": float(trial.usual.mean()),
        "games": trial.deviant.size,
        "reply_steps": trial.steps,
    }
