"""Six algorithms on `simple_spread` with 3, 10 and 30 agents: return and time, on fresh seeds."""

import marl
from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary

SIZES = (3, 10, 30)
SETTINGS = {
    "steps": 600_000,
    "seed": FRESH_SEED + 3,  # the three before it were seen in tuning
    "env.id": "experiments.batched_spread:Spread",
    "env.games": 16,
    "evaluation.games": 200,
    **AT_THE_END,
}
REPLAY = {"learner.n_step": 5}  # with 1, QMIX ends below random play among ten agents
ALGORITHMS = {
    "ippo": {},
    "mfppo": {},
    "mappo": {},
    "iql": REPLAY,
    "mfq": REPLAY,
    "qmix": REPLAY | {"learner.reward_scale": 0.1},  # it does not normalise the team's sum
}

if __name__ == "__main__":
    experiment = Experiment(__doc__, "spread")
    for algorithm, settings in ALGORITHMS.items():
        config = marl.load_config(algorithm=algorithm, **SETTINGS, **settings)
        runs = experiment.sweep(algorithm, config, {"env.kwargs.agents": SIZES}, seeds=3)
        for index, agents in enumerate(SIZES):
            seeds = runs[index :: len(SIZES)]
            print(f"{algorithm}, {agents} agents: {summary(seeds, 'evaluation/score', agents)}")
            print(f"  seconds: {summary(seeds, 'seconds')}", flush=True)
    for agents, run in zip(SIZES, runs, strict=False):
        team = marl.evaluate(run, games=200)["results"][0]["teams"]["agent"]
        print(f"random play, {agents} agents: {team['opponent_return'] / agents:.1f}")
