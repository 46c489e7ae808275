"""Warns when a policy earns far less in greedy evaluation than it did in training."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from marl.errors import MarlError
from marl.runs.metrics import Line, read_metrics
from marl.runs.opening import OpenRun

FAR_BELOW = 0.2  # as a share of the training return's size


def greedy_notes(run: OpenRun, results: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a warning for each team that earns far less when acting greedily than in training.

    `results` has a dict of the evaluation's returns for each opponent. For a fair comparison, any
    teams that do not learn must have been played by the same opponent as in training, or no warning
    is given.
    """
    config, steps = run.config, run.folder.result_steps or 0
    scripts = {team.play.lower() for team in config.teams.values() if not team.learns}
    alike = [r for r in results if "teams" in r and scripts <= {r["opponent"].lower()}]
    if not alike or config.play.temperature or config.play.epsilon:
        return []
    latest: Line = {}
    with suppress(MarlError):  # a damaged log is no reason to withhold a score
        for line in read_metrics(run.folder.path):
            latest |= line if line["steps"] <= steps else {}
    return [
        f"{name} earns {team['return']:.2f} by always taking its best action, but earned "
        f"{trained:.2f} in training. To play as it trained, add {_exploring(run, name, latest)}"
        for name, team in alike[0].get("together", alike[0]["teams"]).items()
        if (trained := latest.get(f"return/{name}")) is not None and _is_far_below(team, trained)
    ]


def _is_far_below(team: Mapping[str, Any], trained: float) -> bool:
    at_best = team["interval"][1] if team["interval"] else team["return"]
    lost_its_lead = at_best < team["opponent_return"] < trained
    return bool(lost_its_lead or at_best < trained - FAR_BELOW * abs(trained))


def _exploring(run: OpenRun, team: str, metrics: Line) -> str:
    """Return the command-line override with which `team` explores as it did at the end of `run`.

    An example is "play.epsilon=0.05". `metrics` holds the latest that training logged.
    """
    exploration, now = run.config.exploration, (run.folder.result_steps or 0, run.config.steps)
    levels = {"epsilon": exploration.epsilon.at(*now)}
    if exploration.strategy == "boltzmann":
        policy = run.saved(run.folder, overridden=False).policies.get(team)
        is_actor = policy and policy.spec.network.actor_outputs  # whose logits have no units
        unit = 1.0 if is_actor else metrics.get(f"reward_unit/{team}", 1.0)
        temperature = exploration.temperature.in_rewards(*now, unit)
        levels = {"temperature": temperature} | levels
    given = [f"play.{key}={level:.3g}" for key, level in levels.items() if level]
    return " ".join(given) or "a play.epsilon above 0"
