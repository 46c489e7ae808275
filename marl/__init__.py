"""Mean-field multi-agent reinforcement learning that runs the same on PyTorch and TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marl.algorithms import Algorithm
    from marl.analysis.comparison import compare
    from marl.analysis.curves import plot, read_metrics
    from marl.callbacks import Callback
    from marl.config.loading import load_config
    from marl.config.schema import Config
    from marl.envs.games.common_noise_game import CommonNoiseGame
    from marl.envs.games.mean_field_game import MeanFieldGame
    from marl.envs.spec.batched import BatchedEnv, Team
    from marl.equilibria.api import exploit
    from marl.equilibria.flows import flows, policy_at
    from marl.errors import MarlError
    from marl.evaluation.player import load_policy
    from marl.evaluation.scores import evaluate
    from marl.mean_fields import MeanField
    from marl.onnx.api import export
    from marl.pictures.api import render
    from marl.standalone import make_learner
    from marl.sweeps.api import sweep
    from marl.training.api import resume, solve, train
    from marl.training.trainer import Trainer

__version__ = "0.4.0"
__all__ = [
    "Algorithm",
    "BatchedEnv",
    "Callback",
    "CommonNoiseGame",
    "Config",
    "MarlError",
    "MeanField",
    "MeanFieldGame",
    "Team",
    "Trainer",
    "compare",
    "evaluate",
    "exploit",
    "export",
    "flows",
    "load_config",
    "load_policy",
    "make_learner",
    "plot",
    "policy_at",
    "read_metrics",
    "render",
    "resume",
    "solve",
    "sweep",
    "train",
]

# Loaded on first use, so that `import marl` and `marl --help` are instant.
_MODULES = {
    "Algorithm": "algorithms",
    "BatchedEnv": "envs.spec.batched",
    "Team": "envs.spec.batched",
    "Callback": "callbacks",
    "CommonNoiseGame": "envs.games.common_noise_game",
    "Config": "config.schema",
    "MarlError": "errors",
    "MeanField": "mean_fields",
    "MeanFieldGame": "envs.games.mean_field_game",
    "Trainer": "training.trainer",
    "evaluate": "evaluation.scores",
    "exploit": "equilibria.api",
    "export": "onnx.api",
    "flows": "equilibria.flows",
    "policy_at": "equilibria.flows",
    "load_config": "config.loading",
    "load_policy": "evaluation.player",
    "make_learner": "standalone",
    "render": "pictures.api",
    "compare": "analysis.comparison",
    "plot": "analysis.curves",
    "read_metrics": "analysis.curves",
    "sweep": "sweeps.api",
    "resume": "training.api",
    "solve": "training.api",
    "train": "training.api",
}
_PACKAGES = (
    "algorithms",
    "auctions",
    "buffers",
    "envs",
    "mean_fields",
    "onnx",
    "testing",
    "trackers",
)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"marl.{name}")
    if name in _MODULES:
        return getattr(importlib.import_module(f"marl.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'marl' has no attribute '{name}'")
