"""Results in words."""

from marl.evaluation.scores import Record


def describe_evaluation(evaluation: Record) -> str:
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
