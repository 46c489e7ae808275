"""Sixteen traffic signals of sumo-rl, with the road graph as their neighbourhood.

python examples/traffic.py trains them, and scores them beside the grid's own fixed-time plan.
It needs `pip install sumo-rl eclipse-sumo==1.28.0 libsumo==1.28.0`.
"""

import os
import sys
from importlib.resources import files

import numpy as np
from pettingzoo import ParallelEnv

import marl

SETTINGS = {
    "steps": 115_200,  # ten simulated hours
    "env": {"games": 1, "pad": True},  # libsumo holds one simulation in a process
    "mean_action.neighbourhood": "graph",
    "exploration.strategy": "epsilon_greedy",
    "learner": {"target": "greedy", "gamma": 0.95, "loss": "huber"},
    "options": {"normalise_observations": False, "normalise_returns": False},
}


class Signals(ParallelEnv):
    """An hour of traffic on RESCO's 4 × 4 grid. Every five seconds, each signal picks a phase."""

    def __init__(self, fixed_time=False):
        import sumo  # noqa: F401  # it sets SUMO_HOME

        os.environ["LIBSUMO_AS_TRACI"] = "1"
        import sumolib
        from sumo_rl import SumoEnvironment

        stem = files("sumo_rl") / "nets/RESCO/grid4x4/grid4x4"
        self.metadata = {"name": "signals"}
        self.city = SumoEnvironment(
            f"{stem}.net.xml",
            f"{stem}_1.rou.xml",
            num_seconds=3600,
            fixed_ts=fixed_time,
            add_per_agent_info=False,
            sumo_warnings=False,
        )
        self.possible_agents = list(self.city.ts_ids)
        self.neighbours = {
            signal.getID(): sorted(
                {road.getFromNode().getID() for road in signal.getEdges()} & {*self.city.ts_ids}
            )
            for signal in sumolib.net.readNet(f"{stem}.net.xml").getTrafficLights()
        }

    def observation_space(self, agent):
        return self.city.observation_spaces(agent)

    def action_space(self, agent):
        return self.city.action_spaces(agent)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.city.reset(seed=None if seed is None else seed % 2**31), self.infos()

    def step(self, actions):
        observations, rewards, done, info = self.city.step(actions)
        metrics = {"stopped": info["system_total_stopped"], "speed": info["system_mean_speed"]}
        ends = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, done["__all__"])
        self.agents = [] if done["__all__"] else self.agents
        return observations, rewards, *ends, self.infos() | metrics

    def infos(self):
        return {signal: {"neighbours": nearby} for signal, nearby in self.neighbours.items()}

    def close(self):
        self.city.close()


def score(policy, hours=3):
    """The mean number of standing cars, and the cars' mean speed. None is the fixed plan."""
    env, metrics = Signals(fixed_time=policy is None), []
    for hour in range(hours):
        observations, infos = env.reset(seed=hour)
        if policy:
            policy.reset()
        while env.agents:
            observations, *_, infos = env.step(policy.act(observations, infos) if policy else {})
            metrics.append((infos["stopped"], infos["speed"]))
    env.close()
    return "{:.1f} cars stand still, and the mean speed is {:.1f} m/s".format(*np.mean(metrics, 0))


def main(*overrides):
    run = marl.train(marl.load_config(marl.load_config(**SETTINGS), *overrides), env=Signals)
    print("Learned:", score(marl.load_policy(run)))
    print("Fixed-time plan:", score(None))


if __name__ == "__main__":
    main(*sys.argv[1:])
