"""Each MAgent preset, trained and scored on seeds that took no part in its tuning."""

from pathlib import Path

import marl
from experiments.shared import FRESH_SEED, Experiment

SEEDS, GAMES = 2, 20
# Each battle's opponents. In the other games, each team is scored among random players.
PRESETS = {
    "battle-gpu": ["random", "rush"],
    "battlefield": ["random", "rush"],
    "battle": ["random", "rush"],
    "battle-minimap": ["random", "rush"],
    "combined-arms": ["random"],
    "tiger-deer": [],
    "adversarial-pursuit": [],
    "gather": [],
}


def score(run: Path, opponents: list[str]) -> str:
    results = marl.evaluate(run, opponents or "random", games=GAMES, seed=FRESH_SEED)["results"]
    if opponents:
        form = "{wins} of {games} against {opponent} ({own_survivors:.1f} to {enemy_survivors:.1f})"
        return "; ".join(form.format(**result) for result in results)
    form = "{} {return:.1f}, where random play earns {opponent_return:.1f}"
    return "; ".join(form.format(name, **team) for name, team in results[0]["teams"].items())


if __name__ == "__main__":
    experiment = Experiment(__doc__, "presets")
    for preset, opponents in PRESETS.items():
        for run in experiment.sweep(preset, marl.load_config(preset, seed=FRESH_SEED), {}, SEEDS):
            seconds = marl.read_metrics(run)["seconds"][-1]
            print(f"{preset}, {seconds:.0f} seconds: {score(run, opponents)}", flush=True)
