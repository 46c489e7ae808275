"""Each estimator on the two drifting games, beside their equilibria, on five fresh seeds."""

import numpy as np

from experiments.shared import AT_THE_END, FRESH_SEED, Experiment, summary
from marl.config.built_ins import ESTIMATORS
from marl.envs import BeachBar, Congestion
from marl.envs.games.drifting import DriftingGame

AGENT_STEPS = 50 * 50  # in an episode


def play_the_equilibrium(env: DriftingGame, episodes: int = 200) -> str:
    """Agents who are told where the spot last was, and each draw from the equilibrium."""
    rng, rewards, gains = np.random.default_rng(0), [], []
    for episode in range(episodes):
        env.reset(seed=episode)
        shares = np.ones(env.places) / env.places
        while env.agents:
            last, places = env.spot, rng.choice(env.places, len(env.agents), p=shares)
            _, earned, *_, infos = env.step(dict(zip(env.agents, places, strict=True)))
            shares = env.equilibrium(last)[0]
            rewards += [reward for name, reward in earned.items() if name.startswith("agent")]
            gains += [infos["exploitability"]] if "exploitability" in infos else []
    return f"reward {np.mean(rewards):.3f}, exploitability {np.mean(gains):.3f}"


if __name__ == "__main__":
    experiment = Experiment(__doc__, "drifting")
    for preset, env in {"congestion": Congestion(), "beach-bar": BeachBar()}.items():
        print(f"{preset}: {env.equilibrium(0)[1]:.3f} in the limit; {play_the_equilibrium(env)}")
        learners = [{"algorithm": "iql"}, {"mean_action.estimator": list(ESTIMATORS)}]
        common = {"seed": FRESH_SEED, **AT_THE_END}
        runs = [experiment.sweep(preset, preset, own | common, seeds=5) for own in learners]
        by_estimator = {n: runs[1][i :: len(ESTIMATORS)] for i, n in enumerate(ESTIMATORS)}
        for name, own in {"iql": runs[0], **by_estimator}.items():
            print(f"  {name}: reward {summary(own, 'evaluation/score', AGENT_STEPS)}")
            print(
                f"    exploitability {summary(own, 'evaluation/info/exploitability')}", flush=True
            )
