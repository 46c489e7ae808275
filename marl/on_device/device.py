"""Decides which of a team's replay buffer, mean action and action sampling can run on a GPU."""

from typing import Any

import numpy as np
import torch

from marl.agents.policy_spec import PolicySpec
from marl.algorithms import Algorithm, Experience, ExperienceSpec, Exploration
from marl.algorithms.replay import Replay
from marl.core.batches import Batch
from marl.core.specs import unflatten
from marl.mean_fields.base import Mean, MeanField
from marl.mean_fields.running import RunningEstimator
from marl.on_device.acting import DeviceMean, choose
from marl.on_device.arrays import DeviceArray
from marl.on_device.replay import DeviceReplay

REPLAY_SHARE = 0.5  # of a GPU's free memory, the rest being for networks and batches


class TorchDevice:
    """The PyTorch code path that keeps a team's replay buffer, mean action and sampling on a GPU.

    It checks which of the three can run on the given torch device, and supplies the GPU versions of
    those. The rest stay in numpy on the CPU.
    """

    experience: type[Experience] = DeviceReplay

    def __init__(self, device: torch.device) -> None:
        self._device, self._granted = device, 0  # bytes, of the replay buffers admitted so far

    def admit(
        self, spec: PolicySpec, experience: ExperienceSpec, mean_field: MeanField | None
    ) -> tuple[bool, str]:
        if obstacle := self._obstacle(spec, experience):
            return False, f"replay, any mean field and action sampling use numpy, since {obstacle}"
        parts = {"replay": True, "action sampling": _has_built_in_sampling(experience.algorithm)}
        if mean_field is not None:
            parts["the mean field"] = _has_plain_mean(spec, mean_field)
        if experience.replay.prioritized:
            parts["priorities"] = False
        here, there = ([name for name in parts if parts[name] == side] for side in (True, False))
        rest = f"; in numpy: {', '.join(there)}" if there else ""
        return True, f"on {self._device}: {', '.join(here)}{rest}"

    def _obstacle(self, spec: PolicySpec, experience: ExperienceSpec) -> str | None:
        kind = experience.algorithm.experience
        if kind is not Replay:
            return f"it learns from {kind.__name__}"
        if spec.network.action_space.kind != "Discrete":
            return f"its actions are a {spec.network.action_space.kind}"
        if spec.network.gru_units or spec.frames.count > 1:
            return "it reads several frames"
        if spec.network.sets:
            return "it reads sets of entities"
        if self._device.type == "cuda":
            free = torch.cuda.mem_get_info(self._device)[0]
            needed = self._granted + sum(Replay.memory(experience).values())
            if needed > REPLAY_SHARE * free:
                return "replay would take over half of the GPU's free memory"
            self._granted = needed
        return None

    def estimator(self, spec: PolicySpec, mean_field: MeanField) -> RunningEstimator | None:
        if spec.mean_action and _has_plain_mean(spec, mean_field):
            return DeviceMean(spec.mean_action, self._device)
        return None

    def keep(self, rows: Any) -> Any:
        return DeviceArray.of(rows, self._device)

    def share(self, given: Any, dtype: str) -> Any:
        return DeviceArray.sharing(given, dtype, self._device)

    def zeros(self, shape: tuple[int, int]) -> Any:
        return DeviceArray.zeros(shape, np.float32, self._device)

    def predict(self, network: Any, inputs: Batch) -> dict[str, Any]:
        return {name: DeviceArray(x.float()) for name, x in network.evaluate(inputs).items()}

    def is_finite(self, rows: Any) -> bool:
        return bool(rows.tensor.isfinite().all())

    def sample_actions(
        self,
        algorithm: Algorithm,
        outputs: dict[str, Any],
        legal: np.ndarray | None,
        exploration: Exploration,
        rng: np.random.Generator,
    ) -> np.ndarray:
        if _has_built_in_sampling(algorithm):
            scores: Any = algorithm.scores(outputs, exploration.scale)
            return choose(scores.tensor, legal, exploration, rng)
        on_host = {name: np.asarray(x) for name, x in outputs.items()}
        return np.asarray(algorithm.act(on_host, legal, exploration, rng))

    def weights(self, model: Any) -> dict[str, Any]:
        weights: dict[str, Any] = {}
        for prefix, network in model.parts.items():
            if network.module:
                copied = network.get_weights()
            else:
                copied = unflatten(network.shapes, network.vector.clone())
                copied = {name: DeviceArray(x) for name, x in copied.items()}
            weights |= {prefix + name: x for name, x in copied.items()}
        return weights


def _has_built_in_sampling(algorithm: Algorithm) -> bool:
    kind = type(algorithm)
    return all(getattr(kind, n) is getattr(Algorithm, n) for n in ("act", "scores", "values"))


def _has_plain_mean(spec: PolicySpec, mean_field: MeanField) -> bool:
    settings = spec.mean_action
    is_of_team = (
        settings is not None and settings.neighbourhood == "team" and not settings.all_teams
    )
    return is_of_team and type(mean_field) is Mean
