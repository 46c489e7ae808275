"""Formats the commands' results, such as evaluations and solutions, as text for the terminal."""

import shlex
from itertools import combinations

from marl.evaluation.scores import Record


def _heading(result: Record) -> str:
    unfinished = f" of {result['total_steps']:,}" if result["steps"] < result["total_steps"] else ""
    return f"{result['run']} at step {result['steps']:,}{unfinished}"


def describe_exploitability(result: Record) -> str:
    """The result of `marl.exploit` as text: a heading, a line for each team, and any notes."""
    notes = (f"note: {note}" for note in result["notes"])
    placed = [_describe_efficiency(result)] if "efficiency" in result else []
    return "\n".join([_heading(result), describe_gains(result), *placed, *notes])


def _describe_efficiency(result: Record) -> str:
    share = result["efficiency"]
    return (
        "An agent earns {return:.6g}, where it earns {equilibrium_return:.6g} at the equilibrium "
        "and {optimum_return:.6g} at the optimum".format_map(result)
    ) + ("" if share is None else f": {share:.0%} of the way")


def _describe_populations(result: Record) -> list[str]:
    return [
        "  {}: return {return:.6g}, exploitability {exploitability:.3g}".format(name, **population)
        for name, population in result.get("populations", {}).items()
    ]


def describe_solution(solution: Record) -> str:
    """What `marl solve` found, as text. `solution` is the run's solution.json, with its "run"."""
    state = "converged" if solution["converged"] else "NOT converged"
    lines = [
        "The {goal}, {} after {iterations:,} iterations".format(state, **solution),
        "An agent's return is {return:.7g}, and its exploitability {exploitability:.3g}; uniform "
        "play's is {uniform:.3g}".format_map(solution),
        *_describe_populations(solution),
        *(f"{name}: {value:,.7g}" for name, value in solution["info"].items()),
    ]
    if sampled := solution.get("sampled_histories"):
        lines.append(f"These are estimates from {sampled} histories, and may err either way")
    if selfish := solution.get("equilibrium"):
        starts, price = solution["starts"], solution["price_of_anarchy"]
        doubt = "" if selfish["converged"] else " (NOT converged)"
        lines += [
            f"Under its charges, the exploitability is {solution['charged_exploitability']:.3g}",
            "This optimum is global, since the return is concave"
            if solution["is_global"]
            else f"A better policy may exist. Starts tried: {len(starts)}, with returns from "
            f"{min(starts):.7g} to {max(starts):.7g}",
            f"At the equilibrium found{doubt}, the return is {selfish['return']:.7g}"
            + (f", so the price of anarchy is {price:.4f}" if price else ""),
        ]
    run = solution["run"]
    files = ", ".join(["solution.json", *solution["tables"]])
    picture = f"  marl render {shlex.quote(run)} --out crowd.png"
    return "\n".join([*lines, f"Saved in {run}, with {files}", "Try next:", picture])


def describe_gains(result: Record) -> str:
    """A line of text for each team's exploitability in the `result` of `marl.exploit`."""
    lines = []
    for name, team in result["teams"].items():
        text = f"{team['exploitability']:.3g}"
        if result["method"] == "exact":
            text += f", exact for an infinite crowd; uniform play's is {team['uniform']:.3g}"
        elif not team["conclusive"]:
            text = (
                f"inconclusive: a best response that learned for {team['reply_steps']:,} steps "
                f"gained {team['gain']:.3g} (95% interval {{:.3g}} to {{:.3g}}) over "
                f"{team['games']:,} games. The lower bound is 0, and the truth may be far higher"
            ).format(*team["interval"])
        else:
            text = (
                f"at least {text} (95% interval {{:.3g}} to {{:.3g}}). It is a lower bound: one "
                f"agent's gain over {team['games']:,} games, by a best response that learned "
                f"for {team['reply_steps']:,} steps"
            ).format(*team["interval"])
        lines.append(f"{name}'s exploitability is {text}")
        lines += _describe_populations(team)
    return "\n".join(lines)


def describe_evaluation(evaluation: Record) -> str:
    """The result of `marl.evaluate` as text: wins, returns or revenue, and any notes."""
    lines = [_heading(evaluation)]
    if "revenue" in evaluation:
        return "\n".join([*lines, _describe_revenue(evaluation)])
    for result in evaluation["results"]:
        opponent, games = result["opponent"], result["games"]
        heading = f"against {_at_step(opponent, result['opponent_steps'])}, {games} games"
        if "wins" in result:
            low, high = result["interval"]
            lines.append(
                f"{heading}: {result['wins']} won ({result['wins_as_red']} as red), "
                f"{result['draws']} drawn, {result['losses']} lost; "
                f"win rate {result['win_rate']:.0%} (95% interval {low:.0%} to {high:.0%}); "
                f"survivors {result['own_survivors']:.1f} to {result['enemy_survivors']:.1f}"
            )
        for name, team in result.get("teams", {}).items():
            lines.append(f"{heading}: {_describe_return(name, team, opponent)}")
        for name, team in result.get("together", {}).items():
            earnings = _describe_return(name, team, opponent)
            lines.append(f"trained teams together, {games} games: {earnings}")
    return "\n".join([*lines, *(f"note: {note}" for note in evaluation["notes"])])


def _at_step(name: str, steps: int | None) -> str:
    return name if steps is None else f"{name} at step {steps:,}"


def _describe_return(name: str, team: Record, opponent: str) -> str:
    bounds = team["interval"]
    interval = " (95% interval {:.2f} to {:.2f})".format(*bounds) if bounds else ""
    return (
        f"{name} earns {team['return']:.2f}{interval}, where "
        f"{opponent} earns {team['opponent_return']:.2f}"
    )


def _describe_revenue(evaluation: Record) -> str:
    known = {name: value for name, value in evaluation["baselines"].items() if value is not None}
    return (
        f"revenue {evaluation['revenue']:.4f} (standard error {evaluation['standard_error']:.4f}) "
        f"over {evaluation['episodes']:,} episodes; "
        + ", ".join(f"{name.replace('_', '-')} pricing earns {v:.3f}" for name, v in known.items())
    )


def describe_tournament(result: Record) -> str:
    """Format a tournament's `result` as a table of players, highest Elo rating first.

    Each cell is the win rate of its row's player against its column's, with a 95% interval. A draw
    is half a win.
    """
    order = sorted(range(len(result["runs"])), key=lambda index: -result["ratings"][index])
    names = list(map(_at_step, result["runs"], result["steps"]))
    width = max(map(len, names))
    columns = "".join(f"{place + 1:>17}" for place in range(len(order)))
    lines = [f"{'':{width + 4}} rating{columns}"]
    for place, row in enumerate(order):
        cells = (
            "-"
            if row == column
            else "{:.2f} ({:.2f}-{:.2f})".format(
                result["win_rates"][row][column], *result["intervals"][row][column]
            )
            for column in order
        )
        heading = f"{place + 1:>2}  {names[row]:{width}} {result['ratings'][row]:>6.0f}"
        lines.append(heading + "".join(f"{cell:>17}" for cell in cells))
    return "\n".join(lines)


def describe_comparison(result: Record) -> str:
    """Format the dict that `marl.compare` returned as text for the terminal.

    It lists each group of runs with its interquartile mean over seeds, best first, and then for
    each pair of groups the probability that a run of one beats a run of the other.
    """
    from marl.analysis.figures import ranked  # matplotlib is slow to import

    lines = [f"{result['metric']}: interquartile mean over seeds (95% interval)"]
    if result["normalisation"]:
        ranges = result["normalisation"]["ranges"].items()
        lines.append(
            "Normalised by game, from its lowest run (0) to its highest (1), and then pooled: "
            + ", ".join(game + _between(ends, ".4g") for game, ends in ranges)
        )
    games, width = ranked(result), max(len(setting["label"]) for setting in result["settings"])
    for game, settings in games.items():
        if len(games) > 1:
            lines.append(f"In {game}:")
        for setting in settings:
            interval = _between(setting["interval"], ".4g") or " (no interval)"
            is_renamed = setting["label"] != setting["automatic_label"]
            meant = f"  [{setting['automatic_label']}]" if is_renamed else ""
            summary = f"{setting['iqm']:.4g}{interval}, n={len(setting['runs'])}"
            lines.append(f"  {setting['label']:{width}}  {summary}{meant}")
    beats = {(pair["setting"], pair["other"]): pair for pair in result["beats"]}
    better = "higher" if result["direction"] == "max" else "lower"
    if beats:
        lines.append(f"The probability that a run of one has the {better} value:")
    for settings in games.values():
        for ours, theirs in combinations([setting["label"] for setting in settings], 2):
            pair = beats[ours, theirs]
            probability = f"{pair['probability']:.2f}{_between(pair['interval'], '.2f')}"
            shown = probability if pair["interval"] else "unknown"
            lines.append(f"  {ours} over {theirs}: {shown}")
    notes = dict.fromkeys([*(setting["note"] for setting in result["settings"]), *result["notes"]])
    return "\n".join([*lines, *(f"note: {note}" for note in notes if note)])


def _between(interval: list[float] | None, form: str) -> str:
    return f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
