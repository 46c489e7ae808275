"""The learning agent: it acts for a team with exploration, and stores the transitions."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import numpy as np

from marl.agents.policy import Columns, Decision, NetworkPolicy
from marl.algorithms import Experience, Exploration, Step
from marl.algorithms.experience import LARGEST_SQUARED
from marl.config.schema import ExplorationConfig
from marl.core.interfaces import State
from marl.core.small_arrays import some
from marl.envs.spec.teams import Outcome, TeamView
from marl.errors import MarlError


class Agent:
    """A learning agent, which chooses one team's actions and stores its transitions for training.

    It explores by the `exploration` schedules, which span `total_steps`. Transitions go to
    `experiences`, a list of replay or rollout buffers: one for each network, or just one if the
    team learns jointly, as in QMIX. The function `training_inputs` adds the data that only training
    reads, such as the global state.
    """

    def __init__(
        self,
        policy: NetworkPolicy,
        experiences: Sequence[Experience],
        exploration: ExplorationConfig,
        total_steps: int,
        training_inputs: Callable[[TeamView], Columns],
    ) -> None:
        self._training_inputs = training_inputs
        self.policy, self.experiences = policy, experiences
        self._exploration, self._total_steps = exploration, total_steps
        is_summed = "summed_reward" in policy.spec.network.quirks
        self._divides_rewards = experiences[0].is_joint and not is_summed
        self.steps = 0  # the run's step count, at which the schedules are read
        self._acted: tuple[TeamView, Decision]

    @property
    def reward_unit(self) -> float:
        """The scale of one step's rewards, which a relative temperature is multiplied by."""
        return fmean(experience.reward_unit for experience in self.experiences)

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        """Choose an action for each of a team's living agents, whose observations are in `view`.

        The temperature and epsilon are read from their schedules at the run's present step count.
        """
        self._check_observations(view)
        settings, now = self._exploration, (self.steps, self._total_steps)
        scale = settings.temperature.in_rewards(*now, self.reward_unit)
        temperature = scale if settings.strategy == "boltzmann" else 0.0
        exploration = Exploration(temperature, settings.epsilon.at(*now), scale)
        with self.policy.seeds.seeded(rng):
            decision = self.policy.decide(view, rng, exploration, settings.herding.at(*now) * scale)
        self._acted = view, decision._replace(frame=decision.frame | self._training_inputs(view))
        return decision.actions

    def observe(self, outcome: Outcome, rng: np.random.Generator) -> None:
        """Store each agent's transition, once the environment has taken the latest chosen actions.

        `outcome` holds the rewards, and says whose episodes terminated or were truncated. A
        truncated agent's final observation and mean field are stored too, to bootstrap from. `rng`
        is used if that mean field is sampled.
        """
        view, decision = self._acted
        games = view.scene.games[view.rows]
        advice = "lower learner.reward_scale, or bound the reward"
        _refuse_beyond(self.experiences[0].largest_reward, outcome.rewards, view, "reward", advice)
        rewards = outcome.rewards
        if self._divides_rewards and some(shared := outcome.shares_reward):
            # A team's reward is the sum of its agents', and must not grow with the number alive.
            rewards = np.where(shared, rewards / np.bincount(games, shared)[games].clip(1), rewards)
        if sharing := self.experiences[0].spec.learner.reward_sharing:
            rewards = (1 - sharing) * rewards + sharing * _team_means(view, rewards)
        for index, rows in self._shares(view):
            step = Step(
                agents=view.keys[rows].copy(),  # later views share these two arrays
                first=view.first[rows],
                frame=_take(decision.frame, rows),
                outputs=_take(decision.outputs, rows),
                action=decision.actions[rows],
                reward=rewards[rows],
                terminated=outcome.terminated[rows],
                games=games[rows],
                members=view.members[rows].copy(),
            )
            self.experiences[index].add(step)
        # A time limit is not a death, so the final observation is kept to bootstrap from.
        if truncated := outcome.truncated:
            self._check_observations(truncated)
            final = self.policy.frame(truncated, rng) | self._training_inputs(truncated)
            for index, rows in self._shares(truncated):
                self.experiences[index].truncate(truncated.keys[rows], _take(final, rows))

    def end_episodes(self, games: np.ndarray) -> None:
        for experience in self.experiences:
            experience.end_episodes(games)

    def _shares(self, view: TeamView) -> Iterable[tuple[int, np.ndarray | slice]]:
        return self.policy.shares(view) if len(self.experiences) > 1 else [(0, slice(None))]

    def _check_observations(self, view: TeamView) -> None:
        network = self.policy.spec.network
        is_standardised = network.is_on_policy and "observation" in network.normalised
        if not (network.factory or is_standardised) and view.observations.dtype == np.float32:
            _refuse_beyond(LARGEST_SQUARED, view.observations, view, "observation", "scale it down")

    def get_state(self) -> State:
        experiences = [experience.get_state() for experience in self.experiences]
        return {"steps": self.steps, "policy": self.policy.get_state(), "experiences": experiences}

    def set_state(self, state: State) -> None:
        self.steps = state["steps"]
        self.policy.set_state(state["policy"])
        for experience, saved in zip(self.experiences, state["experiences"], strict=True):
            experience.set_state(saved)


def _refuse_beyond(limit: float, rows: np.ndarray, view: TeamView, what: str, advice: str) -> None:
    """Raise a MarlError if any agent's reward or observation is too large to learn from.

    `rows` has one entry for each agent in `view`, and `limit` is the largest absolute value
    allowed. The message names the agent, calls the value `what` ("reward" or "observation"), and
    ends with `advice`. Once in a replay buffer, such a value would make the loss NaN, even after
    resuming from a checkpoint.
    """
    if max(rows.max(), -rows.min()) > limit:
        rows = np.asarray(rows)
        place = np.unravel_index(np.abs(rows).argmax(), rows.shape)
        raise MarlError(
            f"the {what} of {view.team.agents[view.members[place[0]]]} holds {rows[place]:.3g}, "
            f"and float32 cannot learn from more than {limit:.3g} here; {advice}"
        )


def _team_means(view: TeamView, rewards: np.ndarray) -> np.ndarray:
    """For each agent in `view`, the mean of `rewards` over its own team in its own game."""
    scene = view.scene
    teams = (scene.games * len(scene.action_counts) + scene.teams)[view.rows]
    return np.bincount(teams, rewards)[teams] / np.bincount(teams)[teams]


def _take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    if isinstance(rows, slice):  # all of them
        return dict(columns)
    return {name: column[rows] for name, column in columns.items()}
