"""QMIX and MAPPO on level-based foraging, after 2 million environment steps, on three fresh seeds."""

from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary

ALGORITHMS = ["qmix", "mappo"]

if __name__ == "__main__":
    experiment = Experiment(__doc__, "foraging")
    grid = {"algorithm": ALGORITHMS, "seed": FRESH_SEED, "evaluation.games": 500, **AT_THE_END}
    runs = experiment.sweep("foraging", "examples/foraging.yaml", grid, seeds=3)
    for index, algorithm in enumerate(ALGORITHMS):
        own = runs[index :: len(ALGORITHMS)]
        print(
            f"{algorithm}: {summary(own, 'evaluation/score')}; minutes {summary(own, 'seconds', 60)}"
        )
