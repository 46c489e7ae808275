"""VDN and QMIX on the two-step game of Rashid et al. (2018), on five fresh seeds."""

import marl
from examples.custom_mixer import SETTINGS
from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary

if __name__ == "__main__":
    experiment = Experiment(__doc__, "two-step")
    config = marl.load_config(**SETTINGS, **{"env.id": "examples.custom_mixer:TwoStep"})
    for backend in ("torch", "tensorflow"):
        for algorithm in ("vdn", "qmix"):
            grid = {"algorithm": algorithm, "backend": backend, "seed": FRESH_SEED, **AT_THE_END}
            runs = experiment.sweep(f"{algorithm}-{backend}", config, grid, seeds=5)
            print(f"{algorithm} on {backend}: {summary(runs, 'evaluation/score')}", flush=True)
