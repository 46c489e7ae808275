"""Results in words."""

from marl.evaluation.scores import Record


def describe_evaluation(evaluation: Record) -> str:
    if "revenue" in evaluation:
        return _describe_revenue(evaluation)
    lines = []
    for result in evaluation["results"]:
        heading = f"against {result['opponent']}, {result['games']} games"
        if "wins" in result:
            low, high = result["interval"]
            lines.append(
                f"{heading}: {result['wins']} won ({result['wins_as_red']} as red), "
                f"{result['draws']} drawn, {result['losses']} lost; "
                f"win rate {result['win_rate']:.0%} (95% interval {low:.0%} to {high:.0%}); "
                f"survivors {result['own_survivors']:.1f} to {result['enemy_survivors']:.1f}"
            )
        for name, team in result.get("teams", {}).items():
            interval = (
                " (95% interval {:.2f} to {:.2f})".format(*team["interval"])
                if team["interval"]
                else ""
            )
            lines.append(
                f"{heading}: {name} earns {team['return']:.2f}{interval}, where "
                f"{result['opponent']} earns {team['opponent_return']:.2f}"
            )
    return "\n".join(lines)


def _describe_revenue(evaluation: Record) -> str:
    known = {name: value for name, value in evaluation["baselines"].items() if value is not None}
    return (
        f"revenue {evaluation['revenue']:.4f} (standard error {evaluation['standard_error']:.4f}) "
        f"over {evaluation['episodes']:,} episodes; "
        + ", ".join(f"{name.replace('_', '-')} pricing earns {v:.3f}" for name, v in known.items())
    )


def describe_tournament(result: Record) -> str:
    """Best first. A cell is the row's score against the column, with a draw as half a win."""
    order = sorted(range(len(result["runs"])), key=lambda index: -result["ratings"][index])
    width = max(map(len, result["runs"]))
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
        heading = f"{place + 1:>2}  {result['runs'][row]:{width}} {result['ratings'][row]:>6.0f}"
        lines.append(heading + "".join(f"{cell:>17}" for cell in cells))
    return "\n".join(lines)
