"""Plays an exported army against random play: python examples/play_onnx.py policy.onnx [MAP_SIZE].

It needs numpy, onnxruntime and magent2, and neither marl nor a framework.
"""

import json
import sys

import numpy as np
import onnxruntime
from magent2.environments import battle_v4


class Army:
    """One team for one episode, with all that the graph's metadata leaves to its caller."""

    def __init__(self, session, team, rng):
        self.session, self.rng = session, rng
        metadata = session.get_modelmeta().custom_metadata_map
        self.facts = {key: json.loads(text) for key, text in metadata.items()}
        settings = self.facts["mean_action"] or {"estimator": "mean", "neighbourhood": "team"}
        is_plain = settings["estimator"] in ("mean", "predicted") and not settings.get("all_teams")
        if not is_plain or settings["neighbourhood"] != "team" or settings.get("rounds"):
            sys.exit(f"This example computes the team's plain mean, and the policy has {settings}")
        if not (self.facts["mirror"] and self.facts["play"]["output"]):
            sys.exit("This example plays a battle's policy, of a built-in algorithm")
        self.mirror = self.facts["mirror"] if self.facts["mirror"]["team"] == team else None
        self.frames, self.states, self.latest = {}, {}, {}

    def act(self, observations, masks=None):
        agents, depth, play = list(observations), self.facts["frames"]["count"], self.facts["play"]
        order = np.array(self.mirror["actions"] if self.mirror else range(21))
        for agent, seen in observations.items():
            if mirror := self.mirror:
                flat = mirror["offset"] + mirror["sign"] * seen.ravel()[mirror["source"]]
                seen = flat.reshape(seen.shape)
            self.frames[agent] = [*self.frames.get(agent, [seen] * depth)[1:], seen]
        frames = np.float32([self.frames[agent] for agent in agents])
        latest = np.float32([np.arange(21) == self.latest.get(agent, -1) for agent in agents])
        blank = np.zeros((self.facts["state"] or {"units": 0})["units"])
        inputs = {
            "observation": frames if depth > 1 else frames[:, 0],
            "mean_action": (latest.sum(0) - latest) / max(len(agents) - 1, 1),
            "state": np.float32([self.states.get(agent, blank) for agent in agents]),
            "agent_id": np.int64([agent.rpartition("_")[2] for agent in agents]),
        }
        feed = {node.name: inputs[node.name] for node in self.session.get_inputs()}
        wanted = [play["output"], "next_state"] if self.facts["state"] else [play["output"]]
        scores, *states = self.session.run(wanted, feed)
        self.states = dict(zip(agents, states[0], strict=True)) if states else {}

        noise = self.rng.gumbel(size=scores.shape)  # which turns an argmax into a softmax sample
        strays = self.rng.random((len(agents), 1)) < play["epsilon"]
        scores = np.where(strays, noise, scores + play["temperature"] * noise)
        if masks:  # a battle has none
            scores[np.array([masks[agent] for agent in agents])[:, order] == 0] = -np.inf
        for agent, action in zip(agents, scores.argmax(1), strict=True):
            if agent not in self.latest or self.rng.random() >= play["inertia"]:
                self.latest[agent] = action
        return {agent: order[self.latest[agent]] for agent in agents}


def main(path="policy.onnx", map_size=40):
    session, rng = onnxruntime.InferenceSession(path), np.random.default_rng(0)
    channels = session.get_inputs()[0].shape[-1]
    options = {"minimap_mode": channels in (9, 41), "extra_features": channels > 9}
    env = battle_v4.parallel_env(map_size=int(map_size), max_cycles=400, **options)
    for team, step in (("red", 1), ("blue", -1)):
        army, (seen, _) = Army(session, team, rng), env.reset(seed=2)
        # Without this, MAgent2 0.3.4 gives blue red's first actions.
        env.team_sizes = [env.env.get_num(handle) for handle in env.handles]
        while env.agents:
            actions = army.act({agent: seen[agent] for agent in env.agents if team in agent})
            seen, *_ = env.step({agent: rng.integers(21) for agent in env.agents} | actions)
        print("As {}: {} to {}".format(team, *[env.env.get_num(h) for h in env.handles[::step]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
