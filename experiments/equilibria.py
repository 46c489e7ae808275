"""How far four learners end from the standard games' equilibria, on fresh seeds."""

import numpy as np

import marl
from experiments.shared import FRESH_SEED, Experiment
from marl.algorithms import OnlineMirrorDescent

PRESETS = ("crowd", "epidemic", "four-rooms", "left-right", "linear-quadratic")
SHARED = {"epochs", "horizon", "rollout_steps"}
LEARNERS = {
    "omd": {"algorithm": "omd"},
    "table": {"algorithm": "omd", "network.encoder": "table"},
    # All that it has in common with omd is as there, so that they differ in their losses alone.
    "mfppo": {
        **OnlineMirrorDescent.defaults,
        "algorithm": "mfppo",
        "options": OnlineMirrorDescent().model_dump(include=SHARED)
        | {"normalise_observations": False},
    },
    "mfq": {"algorithm": "mfq", "steps": 1_000_000},
}

if __name__ == "__main__":
    experiment = Experiment(__doc__, "equilibria")
    for learner, settings in LEARNERS.items():
        for preset in PRESETS:
            config = marl.load_config(preset, seed=FRESH_SEED, **settings)
            runs = experiment.sweep(
                f"{preset}/{learner}", config, {}, seeds=5 if learner == "omd" else 3
            )
            found = [marl.exploit(run)["exploitability"] for run in runs]
            seconds = np.median([marl.read_metrics(run)["seconds"][-1] for run in runs])
            print(
                f"{preset}, {learner}: {np.median(found):.3g} ({min(found):.3g} to "
                f"{max(found):.3g}), in {seconds:.0f} seconds",
                flush=True,
            )
