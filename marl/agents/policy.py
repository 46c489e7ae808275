"""Acting with networks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from marl.agents.blueprint import Blueprint
from marl.agents.exploration import choose, herd_noise, linger
from marl.agents.mean_actions import mean_actions
from marl.buffers.frames import FrameStack
from marl.buffers.storage import AgentTable
from marl.envs.teams import TeamView
from marl.errors import MarlError
from marl.interfaces import Network, State

Columns = dict[str, np.ndarray]


class NetworkPolicy:
    def __init__(self, blueprint: Blueprint, networks: Sequence[Network]) -> None:
        self.blueprint, self.networks = blueprint, networks
        self._stack = FrameStack(blueprint.frames.count)
        self._states = AgentTable(np.zeros(blueprint.network.gru_units, np.float32))

    def act(self, view: TeamView, rng: np.random.Generator) -> np.ndarray:
        play = self.blueprint.play
        scale = self.blueprint.temperature
        return self.decide(view, rng, play.temperature, play.epsilon, logit_scale=scale)[0]

    def decide(
        self,
        view: TeamView,
        rng: np.random.Generator,
        temperature: float,
        epsilon: float,
        logit_scale: float,
        herding: float = 0.0,
    ) -> tuple[np.ndarray, Columns]:
        """The actions, and the frame to replay them from.

        An actor's logits times `logit_scale` stand in for Q-values, so at that temperature the
        draw is from the actor's own policy.
        """
        frame, config = self.frame(view), self.blueprint.mean_action
        history = self._history(view, remember=True)
        rounds = config.rounds if config else 0
        actions, sway = view.scene.actions[view.rows], None
        if herding:
            sway = herding * herd_noise(view.scene.games[view.rows], view.team.actions, rng)
        for _ in range(max(rounds, 1)):
            outputs = self._predict(view, frame, history)
            scores = outputs["logits"] * logit_scale if "logits" in outputs else outputs["values"]
            scores = scores if sway is None else scores + sway
            drawn = choose(scores, view.legal, rng, temperature=temperature, epsilon=epsilon)
            inertia = self.blueprint.inertia
            actions = linger(drawn, actions, view.legal, inertia, rng) if inertia else drawn
            if config and rounds:
                latest = view.scene.actions.copy()
                latest[view.rows] = actions
                scene = replace(view.scene, actions=latest)
                frame["mean_action"] = mean_actions(config, scene, view.rows)
        if "state" in outputs:
            self._states[view.keys] = outputs["state"]
        return actions, frame

    def q_values(self, view: TeamView) -> np.ndarray:
        """What `act` would start from. It changes nothing."""
        return self._predict(view, self.frame(view), self._history(view, remember=False))["values"]

    def frame(self, view: TeamView) -> Columns:
        """What a network needs to know of this moment."""
        blueprint, frame = self.blueprint, {"observation": view.observations}
        if blueprint.mean_action:
            frame["mean_action"] = mean_actions(blueprint.mean_action, view.scene, view.rows)
        if view.legal is not None:
            frame["legal"] = view.legal
        if blueprint.agent_ids:
            frame["member"] = view.members.astype(np.int32)
        if blueprint.network.gru_units:
            frame["state"] = np.where(view.first[:, None], 0, self._states[view.keys])
        return frame

    def shares(self, view: TeamView) -> Iterator[tuple[int, np.ndarray | slice]]:
        """Each network that has agents in the view, and their rows."""
        if len(self.networks) == 1:
            yield 0, slice(None)
            return
        numbers = self.network_numbers(view)
        for number in np.unique(numbers).tolist():
            yield number, np.flatnonzero(numbers == number)

    def network_numbers(self, view: TeamView) -> np.ndarray:
        """Which network plays each row."""
        return view.members % self.blueprint.networks

    def _history(self, view: TeamView, remember: bool) -> np.ndarray:
        if self.blueprint.frames.count == 1:
            return view.observations[:, None]
        self._stack.reset(view.keys[view.first])
        return (self._stack.push if remember else self._stack.peek)(view.keys, view.observations)

    def _predict(self, view: TeamView, frame: Columns, history: np.ndarray) -> Columns:
        frames = {name: column[:, None] for name, column in frame.items() if name != "legal"}
        frames |= {"observation": history, "present": np.ones((len(view), 1), bool)}
        outputs: Columns = {}
        for index, rows in self.shares(view):
            own = {name: column[rows] for name, column in frames.items()}
            inputs = self.blueprint.inputs(view.team.observation, own)
            for name, output in self.networks[index].predict(inputs).items():
                if name not in outputs:
                    outputs[name] = np.empty((len(view), output.shape[1]), np.float32)
                outputs[name][rows] = output
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise MarlError(
                f"{view.team.name}'s network gave NaN or infinity; lower learner.learning_rate"
            )
        return outputs

    def get_state(self) -> State:
        return {"stack": self._stack.get_state(), "states": self._states.values}

    def set_state(self, state: State) -> None:
        self._stack.set_state(state["stack"])
        self._states.values = state["states"].copy()
