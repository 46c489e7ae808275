"""The Gaussian squeeze at three sizes, with the baselines at the largest, on five fresh seeds."""

import marl
from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary

OPTIMUM = 423.03
ALGORITHMS = {1000: ("mfq", "mfac", "iql", "iac"), 500: ("mfq", "mfac"), 100: ("mfq", "mfac")}

if __name__ == "__main__":
    experiment = Experiment(__doc__, "squeeze")
    for agents, algorithms in ALGORITHMS.items():
        for algorithm in algorithms:
            base = marl.load_config("squeeze", algorithm=algorithm)
            sized = {"steps": base.steps, "log_steps": base.log_steps}
            sized["replay.capacity"] = base.replay.capacity
            # Every crowd gets as many environment steps.
            grid = {key: n * agents // base.env.kwargs["agents"] for key, n in sized.items()}
            grid |= {"algorithm": algorithm, "env.kwargs.agents": agents, "seed": FRESH_SEED}
            runs = experiment.sweep(f"{agents}-{algorithm}", "squeeze", grid | AT_THE_END, seeds=5)
            best = OPTIMUM * agents * base.env.kwargs["max_cycles"]
            print(
                f"N = {agents}, {algorithm}: {summary(runs, 'evaluation/score', best)}", flush=True
            )
    largest = sorted(experiment.out.glob("1000-*"))
    labels = [folder.name.partition("-")[2] for folder in largest]
    title = "The squeeze with 1,000 agents, while exploring"
    marl.plot(largest, experiment.out / "squeeze.png", labels=labels, title=title)
