"""Batched simulators for the tests, and a plain PettingZoo view of one to hold them to."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv

import marl

SIZES = {"sheep": 5, "wolf": 3}
ACTIONS = {"box": Box(-3, 7, (2,)), "multi": MultiDiscrete([2, 3], start=[1, -1])}


class Meadow(marl.BatchedEnv):
    """Agents join late and die at random, and what it returns for the absent is nonsense.

    It reuses its arrays, and checks every action that it is sent.
    """

    independent_games = True

    def __init__(self, games, wolf=None, sheep=5):
        seen = Dict({"place": Box(0, 9, (2,)), "mood": Discrete(3)})
        moves = {"sheep": Discrete(4), "wolf": ACTIONS.get(wolf, Discrete(3, start=1))}
        sizes = SIZES | {"sheep": sheep}
        self.teams = {name: marl.Team(sizes[name], seen, moves[name]) for name in sizes}
        self.spans = {"sheep": slice(0, sheep), "wolf": slice(sheep, sheep + 3)}
        self.rngs = [np.random.default_rng(0) for _ in range(games)]
        self.place = np.zeros((games, sheep + 3, 2), np.float32)
        self.joins, self.dies = np.zeros((2, games, sheep + 3), int)
        self.time, self.length = np.zeros((2, games), int)
        self.scratch = self.place.copy()

    def reset(self, games, seeds):
        for game, seed in zip(games, seeds, strict=True):
            rng = self.rngs[game] = np.random.default_rng(seed)
            self.place[game] = rng.integers(10, size=self.place.shape[1:])
            self.joins[game] = rng.integers(3, size=self.joins.shape[1])
            self.joins[game, 0] = 0
            self.dies[game] = self.joins[game] + rng.integers(3, 15, size=self.joins.shape[1])
            self.time[game], self.length[game] = 0, rng.integers(4, 12)
        return self.seen(games)

    def step(self, actions):
        acting = self.present()
        assert (acting.any(axis=1) & (self.time < self.length)).all(), "an ended game was stepped"
        for name, team in self.teams.items():
            assert all(map(team.action_space.contains, np.concatenate(actions[name])))
        chosen = np.take_along_axis(self.legal(), actions["sheep"][..., None], 2)[..., 0]
        assert chosen[acting[:, self.spans["sheep"]]].all(), "an illegal action"
        pushes = np.concatenate([a.reshape(*a.shape[:2], -1).sum(2) for a in actions.values()], 1)
        noise = np.stack([rng.integers(2, size=self.place.shape[1:]) for rng in self.rngs])
        self.place[:] = (self.place + noise + (pushes * acting).round()[..., None]) % 10
        self.time += 1
        results = self.seen(slice(None))
        for name, span in self.spans.items():
            results[name] |= {
                "reward": np.where(acting, pushes * self.place[..., 0] / 10, np.nan)[:, span],
                "terminated": (self.time[:, None] == self.dies)[:, span] & (name == "sheep"),
                "truncated": self.time >= self.length,
            }
        return results

    def present(self):
        return (self.joins <= self.time[:, None]) & (self.time[:, None] < self.dies)

    def legal(self):
        return np.arange(4) != self.place[:, self.spans["sheep"], :1] % 4

    def seen(self, games):
        # A dead sheep is terminated, and a dead wolf only stops being alive.
        present, size = self.present(), self.place.shape[1]
        is_shown = present | (
            (self.time[:, None] == self.dies) & (self.time >= self.length)[:, None]
        )
        self.scratch[:] = np.where(is_shown[..., None], self.place, np.nan)
        mood = np.where(is_shown, self.time[:, None] % 3, 99)
        others = (np.arange(size)[:, None] + self.time[:, None, None] + [1, 2, 3]) % size
        others[..., 2] = -1
        results = {
            name: {
                "observation": {"place": self.scratch[games, span], "mood": mood[games, span]},
                "alive": present[games, span],
                "position": self.scratch[games, span],
                "neighbours": np.where(is_shown[..., None], others, 999)[games, span],
            }
            for name, span in self.spans.items()
        }
        results["sheep"] |= {"legal": self.legal()[games], "info": {"clock": self.time[games]}}
        results["wolf"]["info"] = {"x": self.scratch[games, self.spans["wolf"], 0]}
        return results

    def render(self, game):
        return np.full((8, 8, 3), 20 * self.time[game], np.uint8)

    def get_state(self):
        rngs = [rng.bit_generator.state for rng in self.rngs]
        return {"rngs": rngs, "arrays": (self.place, self.joins, self.dies, self.time, self.length)}

    def set_state(self, state):
        self.place, self.joins, self.dies, self.time, self.length = state["arrays"]
        for rng, own in zip(self.rngs, state["rngs"], strict=True):
            rng.bit_generator.state = own


class MeadowDicts(ParallelEnv):
    """One game of Meadow, agent by agent, from its own fields and not through its results."""

    metadata = {}

    def __init__(self, **settings):
        self.game = Meadow(1, **settings)
        teams = self.game.teams
        self.names = {name: [f"{name}_{i}" for i in range(teams[name].agents)] for name in teams}
        self.team_of = {agent: teams[name] for name in teams for agent in self.names[name]}
        self.possible_agents = list(self.team_of)

    def observation_space(self, agent):
        return self.team_of[agent].observation_space

    def action_space(self, agent):
        return self.team_of[agent].action_space

    def reset(self, seed=None, options=None):
        self.game.reset([0], [seed])
        return self.look([])

    def step(self, actions):
        game, acted = self.game, self.agents
        orders = {
            name: np.array(
                [
                    [
                        actions.get(f"{name}_{i}", team.action_space.sample())
                        for i in range(team.agents)
                    ]
                ]
            )
            for name, team in game.teams.items()
        }
        rewards = np.concatenate([own["reward"][0] for own in game.step(orders).values()])
        is_over = game.time[0] >= game.length[0]
        seen, infos = self.look(acted)
        numbers = {agent: self.possible_agents.index(agent) for agent in seen}
        dead = {
            agent: game.dies[0, n] == game.time[0] and ("sheep" in agent or not is_over)
            for agent, n in numbers.items()
        }
        earned = {agent: rewards[numbers[agent]] for agent in acted}
        self.agents = [] if is_over else self.agents
        return seen, earned, dead, dict.fromkeys(seen, is_over), infos

    def look(self, acted):
        game, names, time = self.game, self.possible_agents, self.game.time[0]
        self.agents = [agent for agent, own in zip(names, game.present()[0], strict=True) if own]
        seen, infos = {}, {"clock": time}
        for number, agent in enumerate(names):
            if agent in self.agents or agent in acted:
                place = game.place[0, number].copy()
                seen[agent] = {"place": place, "mood": time % 3}
                others = [names[(number + time + step) % len(names)] for step in (1, 2)]
                infos[agent] = {"position": place, "neighbours": others}
                if "sheep" in agent:
                    infos[agent]["action_mask"] = game.legal()[0, number]
        return seen, infos


class Signs(marl.BatchedEnv):
    """An agent earns 1 for naming the sign that it sees. It cannot be saved."""

    def __init__(self, games, agents=4):
        self.teams = {"reader": marl.Team(agents, Box(0, 1, (2,)), Discrete(2))}
        self.signs, self.time = np.zeros((games, agents), int), np.zeros(games, int)

    def reset(self, games, seeds):
        self.rng, self.time[games] = np.random.default_rng(seeds[0]), 0
        return {"reader": {"observation": np.eye(2, dtype=np.float32)[self.signs[games]]}}

    def step(self, actions):
        reward = actions["reader"] == self.signs
        self.signs, self.time = self.rng.integers(2, size=self.signs.shape), self.time + 1
        flags = {"terminated": np.zeros_like(reward), "truncated": self.time >= 5}
        seen = np.eye(2, dtype=np.float32)[self.signs]
        return {"reader": {"observation": seen, "reward": reward, **flags}}
