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
            own = {"env.kwargs.agents": agents, "algorithm": algorithm}
            if algorithm in ("iql", "mfq", "qmix"):
                own["learner.n_step"] = 5  # with 1, QMIX ends below random play among ten agents
            if algorithm == "qmix":  # it learns the team's summed reward, and does not normalise it
                own["learner.reward_scale"] = 1 / agents
            config = marl.load_config(**SETTINGS, **own)
            runs = experiment.sweep(f"{algorithm}-{agents}", config, {}, seeds=3)
            print(f"{agents} agents, {algorithm}: {summary(runs, 'evaluation/score', agents)}")
            print(f"  seconds: {summary(runs, 'seconds')}", flush=True)
        (result,) = marl.evaluate(runs[0], games=200)["results"]
        print(
            f"{agents} agents at random: {result['teams']['agent']['opponent_return'] / agents:.1f}"
        )
