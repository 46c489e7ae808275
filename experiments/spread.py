"""Six algorithms on `simple_spread` with 3, 10 and 30 agents: return and time, on fresh seeds."""

import marl
from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary

ALGORITHMS = ("ippo", "mfppo", "mappo", "iql", "mfq", "qmix")
SETTINGS = {
    "steps": 600_000,
    "seed": FRESH_SEED,
    "env.id": "experiments.batched_spread:Spread",
    "env.games": 16,
    "evaluation.games": 200,
    **AT_THE_END,
}

if __name__ == "__main__":
    experiment = Experiment(__doc__, "spread")
    for agents in (3, 10, 30):
        for algorithm in ALGORITHMS:
            # QMIX's values are of the team's summed reward, and it does not normalise them.
            scale = 1 / agents if algorithm == "qmix" else 1
            own = {"env.kwargs.agents": agents, "learner.reward_scale": scale}
            config = marl.load_config(algorithm=algorithm, **SETTINGS, **own)
            runs = experiment.sweep(f"{algorithm}-{agents}", config, {}, seeds=4)
            print(f"{agents} agents, {algorithm}: {summary(runs, 'evaluation/score', agents)}")
            print(f"  seconds: {summary(runs, 'seconds')}", flush=True)
        (result,) = marl.evaluate(runs[0], games=200)["results"]
        print(
            f"{agents} agents at random: {result['teams']['agent']['opponent_return'] / agents:.1f}"
        )
