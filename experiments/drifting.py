"""Each estimator on the two drifting games, beside their equilibria, on five fresh seeds."""

import numpy as np

from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary
from marl.config.built_ins import ESTIMATORS
from marl.envs import BatchedBeachBar, BatchedCongestion
from marl.envs.games.drifting import DriftingGame

AGENT_STEPS = 50 * 50  # in an episode


def play_the_equilibrium(env: DriftingGame, episodes: int = 200) -> str:
    """Agents who are told where the spot last was, and each sample from the equilibrium."""
    rng, rewards, gains = np.random.default_rng(0), [], []
    for episode in range(episodes):
        env.reset(np.array([0]), np.array([episode]))
        shares, free = np.ones(env.places) / env.places, env.teams["agent"].agents
        for _ in range(env.max_cycles):
            (last,), places = env.spot, rng.choice(env.places, (1, free + env.regulars), p=shares)
            result = env.step({"agent": places[:, :free], "regular": places[:, free:]})["agent"]
            shares = env.equilibrium(last)[0]
            rewards.append(result["reward"].mean())
            gains.append(result["info"]["exploitability"][0])
    return f"reward {np.mean(rewards):.3f}, exploitability {np.nanmean(gains):.3f}"


if __name__ == "__main__":
    experiment = Experiment(__doc__, "drifting")
    for preset, env in {
        "congestion": BatchedCongestion(1),
        "beach-bar": BatchedBeachBar(1),
    }.items():
        print(f"{preset}: {env.equilibrium(0)[1]:.3f} in the limit; {play_the_equilibrium(env)}")
        learners = [{"algorithm": "iql"}, {"mean_action.estimator": list(ESTIMATORS)}]
        common = {"seed": FRESH_SEED, **AT_THE_END}
        runs = [experiment.sweep(preset, preset, grid | common, seeds=5) for grid in learners]
        by_estimator = {n: runs[1][i :: len(ESTIMATORS)] for i, n in enumerate(ESTIMATORS)}
        for name, seeds in {"iql": runs[0], **by_estimator}.items():
            print(f"  {name}: reward {summary(seeds, 'evaluation/score', AGENT_STEPS)}")
            print(
                f"    exploitability {summary(seeds, 'evaluation/info/exploitability')}", flush=True
            )
