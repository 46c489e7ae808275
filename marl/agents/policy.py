"""The policy that chooses a team's actions with neural networks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from marl.agents import layers
from marl.agents.device import Device
from marl.agents.policy_spec import PolicySpec
from marl.algorithms import Algorithm, Exploration
from marl.algorithms.exploration import herd_noise, sticky
from marl.buffers.frames import FrameStack
from marl.buffers.storage import AgentTable
from marl.core.interfaces import PolicyNetwork, State
from marl.core.seeding import CallSeeds, seeded_globals
from marl.core.small_arrays import every
from marl.envs.spec.teams import TeamView
from marl.errors import MarlError, blaming
from marl.mean_fields import MeanField
from marl.mean_fields.running import RunningEstimator
from marl.system.threads import map_on_threads

Columns = dict[str, np.ndarray]
ROWS_AT_ONCE = 2048  # per forward pass on the CPU, so that the activations stay in the cache


class NoProbabilitiesError(MarlError):
    """Raised when a policy's action probabilities cannot be computed.

    The attribute `reason` says why, for example "its actions are a Box".
    """

    def __init__(self, reason: str) -> None:
        super().__init__(f"this policy has no probabilities: {reason}")
        self.reason = reason


class Decision(NamedTuple):
    """The actions that a policy chose at one step, with the network's inputs and outputs.

    `frame` holds the inputs by name, such as the observation and the mean action, and `outputs`
    holds the Q-values or logits. Every array has one row per agent.
    """

    actions: np.ndarray
    frame: Columns  # the inputs that the actions were chosen from, to store for training
    outputs: Columns


class NetworkPolicy:
    """Chooses a team's actions with one shared network, or with one network per agent.

    On the CPU, a small team's forward pass runs in numpy, and a large team's is split among as many
    threads as the constructor's `threads` argument gives.
    """

    def __init__(
        self,
        spec: PolicySpec,
        networks: Sequence[PolicyNetwork],
        algorithm: Algorithm,
        mean_field: MeanField | None,
        threads: int = 1,
        device: Device | None = None,
    ) -> None:
        self.spec, self.networks, self._threads, self.device = spec, networks, threads, device
        self.algorithm, self.mean_field = algorithm.for_space(spec.network.action_space), mean_field
        self._activity = f"the algorithm {spec.algorithm}"
        self._estimator = None
        if mean_field is not None and spec.mean_action:
            scales = "raw_actions" not in spec.network.quirks
            on_device = device.estimator(spec, mean_field) if device else None
            self._estimator = on_device or RunningEstimator(
                mean_field, spec.mean_action, scales, has_sets=bool(spec.network.sets)
            )
        self.seeds = CallSeeds(spec.has_users_code)
        self._most_in_numpy = min(layers.most_rows(spec.network), ROWS_AT_ONCE)
        self._stack = FrameStack(spec.frames.count)
        self._states = AgentTable(np.zeros(spec.network.gru_units, np.float32))

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        with self.seeds.seeded(rng):
            return self.decide(view, rng, self._play).actions

    @property
    def _play(self) -> Exploration:
        play = self.spec.play
        return Exploration(play.temperature, play.epsilon, self.spec.temperature)

    def decide(
        self, view: TeamView, rng: np.random.Generator, exploration: Exploration, herding: float = 0
    ) -> Decision:
        """Choose a team's actions, and return them with the network's inputs and outputs.

        `view` holds the living agents' observations. Each agent's observation history and recurrent
        state advance by a step. If the config sets `mean_action.rounds`, the actions and the mean
        action are recomputed from each other that many times.

        `herding` makes the agents explore together: it is the standard deviation of noise that is
        added to the Q-values or logits, and is the same for all agents in one environment.
        """
        frame = self.frame(view, rng)
        history = self._history(view, frame, remember=True)
        rounds = self.spec.mean_action.rounds if self.spec.mean_action else 0
        actions, inertia = view.scene.actions[view.rows], self.spec.inertia
        if herding:
            noise = herd_noise(view.scene.games[view.rows], view.team.actions, rng)
            exploration = exploration._replace(noise=herding * noise)
        refinements = rounds - self.algorithm.experience.is_on_policy
        for turn in range(max(rounds, 1)):
            outputs = self._predict(view, frame, history)
            sampled = self._choose(view, outputs, exploration, rng)
            actions = sticky(sampled, actions, view.legal, inertia, rng) if inertia else sampled
            if self._estimator and turn < refinements:
                frame |= self._estimator.estimate(view.after(actions), rng)
        if self._estimator:
            self._estimator.commit()
        if "state" in outputs:
            self._states[view.keys] = outputs["state"]
        return Decision(actions, frame, outputs)

    def q_values(self, view: TeamView) -> np.ndarray:
        """The Q-values of a team's living agents, given their observations in `view`.

        The result is [agents, actions]. Unlike `act`, this does not advance the agents' observation
        histories or recurrent states.
        """
        outputs = self._peek(view, self.frame(view, np.random.default_rng(0)), seed=0)
        with blaming(self._activity):
            return self.algorithm.values(outputs)

    def probabilities(self, view: TeamView) -> np.ndarray:
        """The probability that `act` takes each action, given a team's observations in `view`.

        The result is [agents, actions]. Unlike `act`, this does not advance the agents' observation
        histories or recurrent states. Raises NoProbabilitiesError if the probabilities cannot be
        computed, as when the mean field is itself sampled.
        """
        frame, again = (self.frame(view, np.random.default_rng(seed)) for seed in range(2))
        is_refined = self.spec.mean_action and self.spec.mean_action.rounds > 1
        if is_refined or not all(np.array_equal(frame[name], again[name]) for name in frame):
            raise NoProbabilitiesError(
                "its mean field is sampled at random, by its estimator or by mean_action.rounds "
                "above 1"
            )
        probs = self.probabilities_at(view, frame)
        if inertia := self.spec.inertia:
            latest = view.scene.actions[view.rows, None] == np.arange(probs.shape[1])
            latest &= True if view.legal is None else view.legal
            probs = probs * (1 - inertia * latest.any(axis=1, keepdims=True)) + inertia * latest
        return probs

    def probabilities_at(self, view: TeamView, frame: Columns) -> np.ndarray:
        """The action probabilities of the agents in `view`, for network inputs the caller supplies.

        `frame` holds those inputs by name, such as each agent's observation and mean action. The
        result is [agents, actions]. It ignores the config's `inertia`, the probability that an
        agent just repeats its last action.
        """
        if obstacle := self._why_no_probabilities():
            raise NoProbabilitiesError(obstacle)
        outputs = self._peek(view, frame, seed=0)
        again = self._peek(view, frame, seed=1) if self.spec.has_users_code else outputs
        if not all(np.array_equal(outputs[name], again[name]) for name in outputs):
            raise NoProbabilitiesError("its network samples random numbers as it acts")
        with blaming(self._activity):
            probs = np.asarray(self.algorithm.probabilities(outputs, view.legal, self._play), float)
        fits = probs.shape == (len(view), view.team.actions) and probs.min() >= 0
        choices = view.team.action_space.choices
        if not (fits and all(np.allclose(probs[:, choice].sum(axis=1), 1) for choice in choices)):
            raise MarlError(f"{self._activity} must give each agent probabilities that sum to 1")
        return probs

    def _why_no_probabilities(self) -> str | None:
        if self.algorithm.space.kind == "Box":
            return "its actions are a Box"
        for kind in type(self.algorithm).__mro__:
            if "probabilities" in vars(kind):
                break
            if "act" in vars(kind):
                return f"{self._activity} defines `act`, and no `probabilities` to match"
        return None

    def frame(self, view: TeamView, rng: np.random.Generator) -> Columns:
        """Gather the policy's inputs at this step for a team's living agents, which `view` holds.

        The result maps names to arrays of [agents, ...]: the observation and, where they apply, the
        mean field, the legal actions, the agent's index in its team and its recurrent state. `rng`
        is for mean-field estimators that sample.
        """
        keep = self.device.keep if self.device else np.asarray
        frame = {"observation": keep(view.observations)}
        if self._estimator:
            frame |= self._estimator.estimate(view, rng)
        if view.legal is not None:
            frame["legal"] = view.legal
        if self.spec.agent_ids:
            frame["member"] = view.members.astype(np.int32)
        if self.spec.network.gru_units:
            frame["state"] = np.where(view.first[:, None], 0, self._states[view.keys])
        return frame

    def shares(self, view: TeamView) -> Iterator[tuple[int, np.ndarray | slice]]:
        """Group a team's living agents, which `view` holds, by the network that acts for them.

        Yields each network's index with its agents' positions in `view`. If the whole team uses one
        network, that is the single pair `(0, slice(None))`.
        """
        if len(self.networks) == 1:
            yield 0, slice(None)
            return
        numbers = self.network_numbers(view)
        for number in np.unique(numbers).tolist():
            yield number, np.flatnonzero(numbers == number)

    def network_numbers(self, view: TeamView) -> np.ndarray:
        """The index of the network that acts for each of a team's living agents, in `view`.

        It is 0 for all if they share one network, and otherwise the agent's index in its team.
        """
        return view.members % self.spec.networks

    def convert_frames(self, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace the agents' stacked past observations, [..., width], by `convert` of them."""
        state = self._stack.get_state()
        if state["frames"] is not None:
            self._stack.set_state(state | {"frames": convert(state["frames"])})

    def _peek(self, view: TeamView, frame: Columns, seed: int) -> Columns:
        """Return the networks' outputs, such as Q-values, without changing the policy's state.

        `view` holds the team's living agents, and `frame` holds their inputs at this step by name,
        such as the observation and the mean action. `seed` seeds the global random generators, in
        case a user's network samples from them.
        """
        with seeded_globals(seed) if self.spec.has_users_code else nullcontext():
            return self._predict(view, frame, self._history(view, frame, remember=False))

    def _history(self, view: TeamView, frame: Columns, remember: bool) -> np.ndarray:
        if self.spec.frames.count == 1:
            return frame["observation"][:, None]
        if remember:
            self._stack.reset(view.keys[view.first])
            return self._stack.push(view.keys, frame["observation"])
        history = self._stack.peek(view.keys, frame["observation"])
        history[view.first] = frame["observation"][view.first, None]  # as after a reset
        return history

    def _predict(self, view: TeamView, frame: Columns, history: np.ndarray) -> Columns:
        frames = {name: column[:, None] for name, column in frame.items() if name != "legal"}
        frames["observation"], device = history, self.device
        if self.spec.network.gru_units:
            frames["present"] = np.ones((len(view), 1), bool)
        # A user's module may return arrays that it goes on using, so those are copied.
        is_one_pass = len(self.networks) == 1 and len(view) <= ROWS_AT_ONCE
        if is_one_pass and self.spec.network.has_layers and not device:
            outputs = self._forward(self.networks[0], view, frames)
        else:
            outputs = self._forward_in_chunks(view, frames)
        for output in outputs.values():
            if not (device.is_finite(output) if device else every(np.isfinite(output))):
                raise MarlError(
                    f"{view.team.name}'s network gave NaN or infinity; lower learner.learning_rate"
                )
        return outputs

    def _forward(self, network: PolicyNetwork, view: TeamView, frames: Columns) -> Columns:
        """Run `network` on `frames`, the stored inputs of some or all of the agents in `view`."""
        fixed = network.cluster.fixes_shapes or self.device is not None
        inputs = self.spec.inputs(view.team.observation, frames, fixed)
        if self.device:
            return self.device.predict(network, inputs)
        is_dense = isinstance(inputs["observation"], np.ndarray)
        if is_dense and network.host_weights and len(view) <= self._most_in_numpy:
            return layers.predict(network.spec, network.host_weights, inputs)
        return network.predict(inputs)

    def _forward_in_chunks(self, view: TeamView, frames: Columns) -> Columns:
        """Run each network on its own agents in `view`, on the CPU a chunk of them at a time."""
        widths = self.spec.network.all_outputs | self.spec.network.shared_outputs
        allocate = self.device.zeros if self.device else partial(np.empty, dtype=np.float32)
        outputs = {name: allocate((len(view), width)) for name, width in widths.items()}

        def fill(network: PolicyNetwork, rows: np.ndarray | slice) -> None:
            found = self._forward(network, view, {name: x[rows] for name, x in frames.items()})
            for name, output in outputs.items():
                output[rows] = found[name]

        for index, share in self.shares(view):
            network = self.networks[index]
            chunk_size = ROWS_AT_ONCE if network.cluster.is_on_cpu else len(view)
            if len(chunks := _chunks(share, len(view), chunk_size)) == 1:
                fill(network, share)
                continue
            with network.cluster.on_device():  # entered once, so no thread resets another's device
                map_on_threads(partial(fill, network), chunks, self._threads)
        return outputs

    def _choose(
        self, view: TeamView, outputs: Columns, exploration: Exploration, rng: np.random.Generator
    ) -> np.ndarray:
        algorithm, device = self.algorithm, self.device
        sample = partial(device.sample_actions, algorithm) if device else algorithm.act
        with blaming(self._activity):
            actions = np.asarray(sample(outputs, view.legal, exploration, rng))
        if not view.allows(actions):
            raise MarlError(f"{self._activity} must choose one legal action for each agent")
        return actions

    def get_state(self) -> State:
        memory = self._estimator.get_state() if self._estimator else {}
        state = {"stack": self._stack.get_state(), "states": self._states.values, "memory": memory}
        return state | self.seeds.get_state()

    def set_state(self, state: State) -> None:
        self._stack.set_state(state["stack"])
        self.seeds.set_state(state)
        self._states.values = state["states"].copy()
        if self._estimator:
            self._estimator.set_state(state["memory"])


def _chunks(rows: np.ndarray | slice, total: int, size: int) -> list[np.ndarray | slice]:
    """Split the array indices `rows` into chunks of at most `size` indices.

    If `rows` is a slice, it stands for all indices from 0 to `total` - 1, and the chunks are
    slices.
    """
    if isinstance(rows, slice):
        return [slice(start, start + size) for start in range(0, total, size)]
    return [rows[start : start + size] for start in range(0, len(rows), size)]
