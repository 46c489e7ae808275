"""The training loop for games: choose actions, step the environments, store transitions, learn."""

import numpy as np

from marl.agents.agent import Agent
from marl.callbacks import Dispatcher, EpisodeEvent
from marl.core.interfaces import Backend, State
from marl.core.metrics import TOTAL_RETURN, episode_metrics
from marl.core.shards import restore_rng
from marl.envs.resuming import GameCheckpointer
from marl.envs.vector import Episodes, VectorEnv
from marl.evaluation.player import Player
from marl.learners.group import LearnerGroup
from marl.registry import Parts
from marl.runs.policies import SavedPolicies, SavedPolicy
from marl.training.policy_mapping import PolicyMapping


class GameLoop:
    """The training loop for agents in parallel copies of a game.

    Each call of `advance` steps every copy once, stores the transitions and starts any updates due.
    """

    def __init__(
        self,
        envs: VectorEnv,
        checkpointer: GameCheckpointer,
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
        self._checkpointer = checkpointer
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
        """Step every parallel game once, store the transitions, and start the updates that are due.

        `steps` is the run's step count so far. Returns how much to add to it: one for each learning
        agent that acted.
        """
        envs, rng = self._envs, self._rng
        moves = {
            name: (view, player.act(view, rng))
            for name, player, played in self._mapping
            if len(view := envs.view(played))
        }
        envs.step_async(moves.values())
        self._group.work()  # the updates of the last round, while any workers step
        envs.step_wait()

        taken = 0
        for name, (view, _) in moves.items():
            if agent := self._agents.get(name):
                with agent.policy.seeds.seeded(rng):
                    agent.observe(envs.outcome(view), rng)
                taken += len(view)
        if ended := envs.settle():
            self._report(ended, steps + taken)
            self._end_episodes(ended.games)
            envs.restart(ended.games, self._mapping.assign(ended.games, steps, rng))
        envs.log_infos(self._callbacks.averages)
        self._learn(steps)
        return taken

    def _end_episodes(self, games: np.ndarray) -> None:
        for agent in self._agents.values():
            agent.end_episodes(games)

    def _report(self, ended: Episodes, steps: int) -> None:
        averages, names = self._callbacks.averages, [team.name for team in self._envs.teams]
        returns, survivors = (
            dict(zip(names, x.T, strict=True)) for x in (ended.returns, ended.survivors)
        )
        metrics = episode_metrics(ended.lengths, returns, survivors)
        if len(self._agents) > 1:
            metrics[TOTAL_RETURN] = sum(returns[name] for name in self._agents)
        for name, values in metrics.items():
            averages.add(name, float(values.sum()), len(values))
        if not self._callbacks.overrides("on_episode_end"):
            return
        for row in range(len(ended.games)):
            event = EpisodeEvent(
                steps=steps,
                length=int(ended.lengths[row]),
                returns={name: float(column[row]) for name, column in returns.items()},
                survivors={name: int(column[row]) for name, column in survivors.items()},
            )
            self._callbacks.on_episode_end(event)

    def _learn(self, steps: int) -> None:
        for name, agent in self._agents.items():
            agent.steps = steps
            with agent.policy.seeds.seeded(self._rng):
                for learner, store in zip(self._learners[name], agent.experiences, strict=True):
                    for batch, keys in store.batches(steps):
                        self._group.update(learner, batch, keys, steps)
            if (unit := agent.reward_unit) != 1:
                self._callbacks.averages.add(f"reward_unit/{name}", unit, 1)
        self._group.dispatch()

    def catch_up(self) -> None:
        self._group.wait()

    def export(self) -> State:
        policies = {}
        for name, agent in self._agents.items():
            model = agent.experiences[0].network.model_spec
            splits = [model.split(self._group.newest_weights(n)) for n in self._learners[name]]
            weights = [each for members, _ in splits for each in members]
            policies[name] = SavedPolicy(agent.policy.spec, weights, [s for _, s in splits if s])
        return SavedPolicies(
            self._envs.teams, policies, frozen=self._mapping.frozen_teams
        ).to_state()

    def load_result(self, result: State) -> Player:
        saved = SavedPolicies.from_state(result)
        return Player(saved, self._backend, self._parts, teams=self._mapping.settings)

    def get_state(self) -> State:
        return {
            **self._checkpointer.get_state(self._envs),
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
            restarted = self._checkpointer.set_state(self._envs, state)
        else:  # a checkpoint holds only the first process's games: load them, then restart them
            self._envs.set_state(state["envs"])
            self._envs.restart(restarted := np.arange(self._envs.count))
        if len(restarted):
            self._end_episodes(restarted)
