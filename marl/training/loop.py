"""One round of training in games: act, step, remember, learn."""

import numpy as np

from marl.agents.agent import Agent
from marl.callbacks import Dispatcher, EpisodeEvent
from marl.core.interfaces import Backend, State
from marl.core.metrics import TOTAL_RETURN
from marl.core.shards import restore_rng
from marl.envs.vector import VectorEnv, draw_seed
from marl.evaluation.player import Player
from marl.learners.group import LearnerGroup
from marl.registry import Parts
from marl.runs.policies import SavedPolicies, SavedPolicy
from marl.training.opponents import PolicyMapping


class GameLoop:
    def __init__(
        self,
        envs: VectorEnv,
        agents: dict[str, Agent],
        mapping: PolicyMapping,
        group: LearnerGroup,
        rng: np.random.Generator,
        callbacks: Dispatcher,
        backend: Backend,
        parts: Parts,
    ) -> None:
        self._envs, self._agents, self._mapping, self._group = envs, agents, mapping, group
        self._rng, self._callbacks, self._backend, self._parts = rng, callbacks, backend, parts
        callbacks.has_late_updates = True
        self._learners = {
            team.name: team.agents if len(agent.experiences) > 1 else (team.name,)
            for team in envs.teams
            if (agent := agents.get(team.name))
        }
        for name, agent in agents.items():
            for learner, experience in zip(self._learners[name], agent.experiences, strict=True):
                group.add(learner, experience.network, experience.report)
        envs.log_infos(self._callbacks.averages)

    def advance(self, steps: int) -> int:
        envs, rng = self._envs, self._rng
        moves = {
            name: (view, player.act(view, rng))
            for name, player, seats in self._mapping
            if len(view := envs.view(seats))
        }
        envs.step(moves.values(), meanwhile=self._group.work)

        taken = 0
        for name, (view, _) in moves.items():
            if agent := self._agents.get(name):
                agent.observe(envs.outcome(view), rng)
                taken += len(view)
        seeds = {}
        for game, (length, returns, survivors, _) in envs.settle().items():
            self._callbacks.on_episode_end(
                EpisodeEvent(
                    steps=steps + taken, length=length, returns=returns, survivors=survivors
                )
            )
            if len(self._agents) > 1:
                self._callbacks.averages.add(TOTAL_RETURN, sum(returns[n] for n in self._agents))
            self._mapping.reseat(game, steps, rng)
            seeds[game] = draw_seed(rng)
        envs.restart(seeds)
        envs.log_infos(self._callbacks.averages)
        self._learn(steps)
        return taken

    def _learn(self, steps: int) -> None:
        for name, agent in self._agents.items():
            agent.steps = steps
            for learner, experience in zip(self._learners[name], agent.experiences, strict=True):
                for batch, keys in experience.batches(steps):
                    self._group.update(learner, batch, keys, steps)
        self._group.dispatch()

    def catch_up(self) -> None:
        self._group.wait()

    def export(self) -> State:
        policies = {
            name: SavedPolicy(
                agent.policy.spec, [*map(self._group.newest_weights, self._learners[name])]
            )
            for name, agent in self._agents.items()
        }
        return SavedPolicies(self._envs.teams, policies).to_state()

    def load_result(self, result: State) -> Player:
        return Player(SavedPolicies.from_state(result), self._backend, self._parts)

    def get_state(self) -> State:
        return {
            "envs": self._envs.get_state(),
            "mapping": self._mapping.get_state(),
            "group": self._group.get_state(),
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        rank = self._backend.cluster.rank
        self._mapping.set_state(state["mapping"])
        self._group.set_state(state["group"])
        restore_rng(self._rng, state["rng"], rank)
        if rank == 0:
            self._envs.set_state(state["envs"])
        else:  # a checkpoint holds the first process's games only
            self._envs.restart_afresh(range(self._envs.count))
