"""An agent that learns a best response to the other agents, whose policies stay fixed."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import PrivateAttr

from marl.agents.agent_spec import agent_spec
from marl.agents.policy import NetworkPolicy
from marl.buffers.storage import AgentTable
from marl.callbacks import Callback
from marl.config.built_ins import BEST_RESPONSE
from marl.config.layers import with_parts
from marl.config.loading import load_config
from marl.config.schema import Config
from marl.core.interfaces import Backend
from marl.envs.spec.teams import Numbered, Outcome, TeamSpec, TeamView
from marl.learners.group import LearnerGroup
from marl.learners.inline import Inline
from marl.learners.messages import UpdateSettings
from marl.mean_fields import Crowd, MeanField
from marl.registry import Parts

NAME = "reply"  # of the learner, whose seed is derived from it

HORIZONS = 16, 64  # the fewest and the most steps of each game in a rollout


class Hints(MeanField):
    """A stand-in mean-field estimator that passes extra inputs to a best response's network.

    The inputs are the time step, and what the policy being responded to sees of the mean field and
    would do. `show` stores them as an [agents, features] array, and `estimate` returns that array
    unchanged.
    """

    in_raw_units: ClassVar[bool] = True
    _rows: np.ndarray = PrivateAttr()

    def show(self, rows: np.ndarray) -> None:
        self._rows = rows

    def estimate(self, crowd: Crowd) -> np.ndarray:
        return self._rows


class BestResponse:
    """A learner that trains a best response to a fixed policy, and can then play it.

    The constructor takes the fixed policy, `frozen`, and the config that it was trained with,
    `trained`. Learning lasts `steps` steps, unless `finish_within` shortens it, in `games` parallel
    games. In each game, `agents` is the number of agents that play the best response. `length` is
    about the number of steps in an episode.

    The network sees the fixed policy's inputs, the time step, and the action that the fixed policy
    would take. So it soon matches that policy, and only has to find where it can do better.
    """

    def __init__(
        self,
        frozen: NetworkPolicy,
        team: TeamSpec,
        trained: Config,
        backend: Backend,
        games: int,
        agents: int,
        steps: int,
        length: int,
        rng: np.random.Generator,
    ) -> None:
        self._frozen, self._hints, self._rng = frozen, Hints(), rng
        network = frozen.spec.network
        self._columns = network.estimator_inputs or {
            name: shape for name, shape in network.inputs.items() if name == "mean_action"
        }
        width = sum(map(math.prod, self._columns.values())) + team.actions + 2
        self._hints.show(np.zeros((agents, width)))

        kept = {"encoder", "conv_channels", "entity_units", "entity_heads"}
        senses = trained.network.model_dump(include=kept)
        config = load_config(
            algorithm=BEST_RESPONSE,
            learner={"gamma": 1},
            # The games run in step, so a short rollout would hold only part of an episode.
            options={"horizon": int(np.clip(length, *HORIZONS))},
            network=senses,
            frames=trained.frames.model_dump(),
            env={"games": games},
            play={"temperature": 0},  # some best response is always deterministic
            steps=steps,
            backend=backend.name,
        )
        config = with_parts(config, parts := Parts())
        algorithm = parts.algorithm(config.algorithm, config.options)
        learners = replace(team, agents=Numbered(NAME, agents))
        spec = agent_spec(config, [learners], 0, 1, algorithm, self._hints, (), lambda: None)
        code = parts.model_code(spec.model, config.algorithm, config.options, None, backend.name)
        model = backend.model(spec.model, rng, code)
        self._agent = spec.build([model], rng)
        executor = Inline(UpdateSettings.of(config), parts, backend, Callback())
        self._group = LearnerGroup(executor, config.learner)
        self._group.add(NAME, model, self._agent.experiences[0].report)
        self.steps, self.end = 0, steps  # taken so far, and at which learning ends
        self.returns: list[float] = []  # of each episode that an agent has finished while learning
        self._earned = AgentTable(np.array(0.0))  # in each agent's present episode
        self._schedule = (0, steps), (0, steps)  # steps taken, and the learning rate's for those

    def finish_within(self, steps: int) -> None:
        """End learning after at most `steps` more, over which the learning rate falls to zero."""
        if self.steps + steps < (planned := self.end):
            self.end = self.steps + steps
            self._schedule = (self.steps, self.end), (self.steps, planned)

    def look(self, view: TeamView, rows: np.ndarray) -> list[np.ndarray]:
        """Return the mean-field inputs, such as the mean action, of the policy being responded to.

        That policy is fixed, and the best response is given the same inputs. `view` holds a team's
        living agents at this step, and `rows` indexes those who play the best response. The result
        has a [len(rows), features] array for each input. Call it before the fixed policy acts,
        since acting may change its state.
        """
        frame = self._frozen.frame(view, self._rng)
        return [frame[name][rows].reshape(len(rows), -1) for name in self._columns]

    def act(
        self,
        view: TeamView,
        seen: list[np.ndarray],
        usual: np.ndarray,
        times: np.ndarray,
        learns: bool,
    ) -> np.ndarray:
        """Choose actions for the agents that play the best response instead of the fixed policy.

        `view` holds their observations. The network is also given the fixed policy's mean-field
        inputs (`seen`), the actions that it would have taken (`usual`), and each agent's time step
        in its episode (`times`). The agents explore if `learns` is true, and otherwise act
        greedily.
        """
        space = view.team.action_space
        usual = usual if space.kind == "Box" else space.vectors(usual)
        self._hints.show(np.column_stack([*seen, usual, np.log1p(times), times / 100]))
        return (self._agent if learns else self._agent.policy).act(view, self._rng)

    def learn(self, view: TeamView, outcome: Outcome, ended: np.ndarray) -> None:
        """Store the deviating agents' latest transitions, and run any updates that are due.

        `view` holds the agents as they were when they acted, and `outcome` what the step gave them.
        `ended` marks those whose episode is over. A time limit counts as termination, with no
        bootstrapping, since exploitability concerns only the return within an episode.
        """
        nobody = view.take(np.zeros(0, np.int64))
        self._agent.observe(replace(outcome, terminated=ended, truncated=nobody), self._rng)
        self.steps += len(view)
        earned = np.where(view.first, 0, self._earned[view.keys]) + outcome.rewards
        self._earned[view.keys] = earned
        self.returns += earned[ended].tolist()
        scheduled = int(np.interp(self.steps, *self._schedule))
        for batch, keys in self._agent.experiences[0].batches(self.steps):
            self._group.update(NAME, batch, keys, scheduled)
        self._group.dispatch()
