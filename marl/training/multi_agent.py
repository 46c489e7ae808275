"""One round of multi-agent training: act, step, remember, learn."""

from collections.abc import Mapping, Sequence

from marl.agents.interfaces import Agent
from marl.callbacks import Callback
from marl.config.schema import Config
from marl.envs.arena import Arena
from marl.envs.teams import Game
from marl.interfaces import Backend, State
from marl.training.lineup import Lineup
from marl.updates.pipeline import Pipeline
from marl.updates.updater import process_rng, restore_rng
from marl.updates.workshop import Line


class MultiAgentTrainer:
    def __init__(
        self,
        config: Config,
        backend: Backend,
        callback: Callback,
        line: Line,
        games: Sequence[Game],
        state: State | None = None,
    ) -> None:
        self._callback, self._rank = callback, backend.cluster.rank
        self._rng = process_rng(config, self._rank)
        self._arena = Arena(games, self._rng, config.env.time_limit)
        self._pipeline = Pipeline(line)
        self._lineup = Lineup(
            config,
            games[0].teams,
            backend=backend,
            rng=self._rng,
            pipeline=self._pipeline,
            state=state["lineup"] if state else None,
        )

    def advance(self, steps: int) -> int:
        arena, lineup = self._arena, self._lineup
        agents: Mapping[str, Agent] = lineup.agents
        moves = {
            name: (view, player.act(view, self._rng))
            for name, player, seats in lineup
            if len(view := arena.view(seats))
        }
        arena.step(moves.values())

        taken = 0
        for name, (view, _) in moves.items():
            if agent := agents.get(name):
                agent.observe(arena.outcome(view))
                taken += len(view)
        for game, episode in arena.settle().items():
            self._callback.on_episode_end(episode)
            lineup.reseat(game, steps)
            arena.restart(game)
        for agent in agents.values():
            agent.learn(steps)
        self._pipeline.dispatch()
        return taken

    def catch_up(self) -> None:
        self._pipeline.wait()

    def export(self) -> State:
        return self._lineup.export()

    def get_state(self) -> State:
        return {
            "arena": self._arena.get_state(),
            "lineup": self._lineup.get_state(),
            "pipeline": self._pipeline.get_state(),
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        self._lineup.set_state(state["lineup"])
        self._pipeline.set_state(state["pipeline"])
        restore_rng(self._rng, state["rng"], self._rank)
        if self._rank == 0:
            self._arena.set_state(state["arena"])
        else:  # a checkpoint holds the first process's games only
            for game in range(len(self._arena.games)):
                self._arena.restart(game)
