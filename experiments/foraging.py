"""QMIX and MAPPO after 2 million steps of level-based foraging, on three fresh seeds."""

from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary

ALGORITHMS = ["qmix", "mappo"]

if __name__ == "__main__":
    experiment = Experiment(__doc__, "foraging")
    grid = {"algorithm": ALGORITHMS, "seed": FRESH_SEED, "evaluation.games": 500, **AT_THE_END}
    runs = experiment.sweep("foraging", "examples/foraging.yaml", grid, seeds=3)
    for index, algorithm in enumerate(ALGORITHMS):
        print(f"{algorithm}: {summary(runs[index :: len(ALGORITHMS)], 'evaluation/score')}")
