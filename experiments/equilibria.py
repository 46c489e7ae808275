"""How far three learners end from the standard games' equilibria, on fresh seeds."""

import numpy as np

import marl
from experiments.shared import FRESH_SEED, Experiment
from marl.algorithms import OnlineMirrorDescent

PRESETS = ("crowd", "epidemic", "four-rooms", "left-right", "linear-quadratic")
SHARED = {"epochs", "horizon", "rollout_steps"}
LEARNERS = {
    "omd": {},
    # All that it has in common with omd is as there, so that they differ in their losses alone.
    "mfppo": {
        **OnlineMirrorDescent.defaults,
        "options": OnlineMirrorDescent().model_dump(include=SHARED)
        | {"normalise_observations": False},
    },
    "mfq": {"steps": 1_000_000},
}

if __name__ == "__main__":
    experiment = Experiment(__doc__, "equilibria")
    for algorithm, settings in LEARNERS.items():
        for preset in PRESETS:
            config = marl.load_config(preset, algorithm=algorithm, seed=FRESH_SEED, **settings)
            runs = experiment.sweep(
                f"{preset}/{algorithm}", config, {}, seeds=5 if algorithm == "omd" else 3
            )
            found = [marl.exploit(run)["exploitability"] for run in runs]
            seconds = np.median([marl.read_metrics(run)["seconds"][-1] for run in runs])
            print(
                f"{preset}, {algorithm}: {np.median(found):.3g} ({min(found):.3g} to "
                f"{max(found):.3g}), in {seconds:.0f} seconds",
                flush=True,
            )
