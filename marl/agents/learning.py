"""The learning agent. Its blueprint and loss make it MF-Q, MF-AC or an independent baseline."""

import math
from dataclasses import dataclass

import numpy as np

from marl.agents.blueprint import Blueprint
from marl.agents.policy import Columns, NetworkPolicy
from marl.buffers import Priorities, TrajectoryReplay
from marl.config.schema import Config
from marl.envs.teams import Outcome, TeamSpec, TeamView
from marl.interfaces import Backend, State
from marl.specs import LossSpec, Weights
from marl.updates.pipeline import Pipeline
from marl.updates.updater import share


@dataclass
class Trainee:
    """One network and its experience."""

    name: str
    replay: TrajectoryReplay
    new_steps: int = 0  # this process's, since the last `learn`
    credit: int = 0  # all processes' steps that no update has yet been made for


class LearningAgent:
    def __init__(
        self,
        config: Config,
        team: TeamSpec,
        blueprint: Blueprint,
        *,
        in_play: int,  # the most agents that it plays at once
        backend: Backend,
        weights_rng: np.random.Generator,
        rng: np.random.Generator,
        pipeline: Pipeline,
    ) -> None:
        self._config, self._team, self._blueprint = config, team, blueprint
        self._cluster, self._pipeline = backend.cluster, pipeline
        settings, replay, spec = config.learner, config.replay, blueprint.network
        loss = LossSpec(
            name="mfac" if spec.actor else "mfq",
            target=settings.target,
            huber_delta=settings.huber_delta if settings.loss == "huber" else None,
        )
        priorities = Priorities(
            alpha=replay.alpha, epsilon=replay.epsilon, max_error=replay.max_error
        )
        capacity, expected = (
            math.ceil(rows / blueprint.networks) for rows in replay_rows(config, in_play)
        )
        self._trainees, networks = [], []
        for name in team.agents if blueprint.networks > 1 else [team.name]:
            memory = TrajectoryReplay(
                capacity,
                gamma=settings.gamma,
                n_step=settings.n_step,
                history=history(config),
                priorities=priorities if replay.prioritized else None,
                seed=rng,
                expected=expected,
            )
            self._trainees.append(Trainee(name, memory))
            networks.append(backend.network(spec, spec.initial_weights(weights_rng)))
            on_errors = memory.update_priorities if replay.prioritized else None
            pipeline.register(name, networks[-1], loss, on_errors)
        self.policy = NetworkPolicy(blueprint, networks)
        self._batch_size, self._steps = share(settings.batch_size, backend.cluster), 0
        self._acted: tuple[TeamView, np.ndarray, Columns]

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        exploration, now = self._config.exploration, (self._steps, self._config.steps)
        temperature = exploration.temperature.at(*now)
        actions, frame = self.policy.decide(
            view,
            rng,
            temperature=temperature if exploration.strategy == "boltzmann" else 0.0,
            epsilon=exploration.epsilon.at(*now),
            logit_scale=temperature,
            herding=exploration.herding.at(*now) * temperature,
        )
        self._acted = view, actions, frame
        return actions

    def observe(self, outcome: Outcome) -> None:
        view, actions, frame = self._acted
        rewards, first = outcome.rewards * self._config.learner.reward_scale, view.first
        for index, rows in self.policy.shares(view):
            trainee, keys = self._trainees[index], view.keys[rows]
            trainee.replay.abandon(keys[first[rows]])
            trainee.replay.add(
                keys,
                {name: column[rows] for name, column in frame.items()},
                action=actions[rows],
                reward=rewards[rows],
                terminated=outcome.terminated[rows],
            )
            trainee.new_steps += len(keys)
        # A time limit is not a death, so the final observation is kept to bootstrap from.
        if len(cut_off := outcome.cut_off):
            final = self.policy.frame(cut_off)
            for index, rows in self.policy.shares(cut_off):
                own = {name: column[rows] for name, column in final.items()}
                self._trainees[index].replay.truncate(cut_off.keys[rows], own)

    def learn(self, steps: int) -> None:
        settings, self._steps = self._config.learner, steps
        # Every process must make the same updates, whatever has happened in its own games.
        local = np.array([(t.new_steps, len(t.replay) == 0) for t in self._trainees])
        totals = self._cluster.sum(local).tolist()
        for trainee, (new_steps, empty_shards) in zip(self._trainees, totals, strict=True):
            trainee.new_steps = 0
            if steps < settings.warmup_steps or empty_shards or not new_steps:
                continue
            due = 1
            if settings.steps_per_update:
                due, trainee.credit = divmod(trainee.credit + new_steps, settings.steps_per_update)
            for _ in range(due):
                self._update(trainee)

    def _update(self, trainee: Trainee) -> None:
        config = self._config
        beta = 1 - (1 - config.replay.beta) * max(0, 1 - self._steps / config.steps)
        rows, keys, weights = trainee.replay.sample(self._batch_size, beta=beta)
        batch = rows | {
            "now": self._blueprint.inputs(self._team.observation, rows["now"]),
            "next": self._blueprint.inputs(self._team.observation, rows["next"]),
            "weight": weights,
            "temperature": config.exploration.temperature.at(self._steps, config.steps),
        }
        self._pipeline.add(trainee.name, batch, keys, self._steps)

    def newest_weights(self) -> list[Weights]:
        """Those that it acts with are a few updates behind these."""
        return [self._pipeline.newest_weights(trainee.name) for trainee in self._trainees]

    def get_state(self) -> State:
        trainees = [{"replay": t.replay.get_state(), "credit": t.credit} for t in self._trainees]
        return {"steps": self._steps, "policy": self.policy.get_state(), "trainees": trainees}

    def set_state(self, state: State) -> None:
        self._steps = state["steps"]
        self.policy.set_state(state["policy"])
        for trainee, saved in zip(self._trainees, state["trainees"], strict=True):
            trainee.replay.set_state(saved["replay"])
            trainee.credit = saved["credit"]


def replay_rows(config: Config, in_play: int) -> tuple[int, int]:
    """The rows that a team's replay may hold, and how many of them the run can be expected to fill.

    Beside the capacity there is room for frames that are not yet or no longer whole transitions.
    """
    spare = in_play * (history(config) + 1)
    capacity = config.replay.capacity + spare
    return capacity, min(capacity, config.steps + config.steps // 8 + spare)


def history(config: Config) -> int:
    is_recurrent = config.network.encoder == "gru"
    return config.network.sequence_length if is_recurrent else config.frames.count
