"""The loss of the soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from marl.torch import Batch, Model, Target, capturable, regression_loss, squashed_draw


@capturable
def sac_loss(
    online: Model,
    target: Target,
    batch: Batch,
    *,
    target_entropy: float = -1.0,
    first_temperature: float = 1.0,
    huber_delta: float | None = None,
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """SAC's loss and TD error for each row, and metrics to log. -> [B], [B], dict.

    The loss is the sum of the critics', the actor's and the temperature's. `batch["noise"]` and
    `batch["next_noise"]` are standard normal, and shaped like the actions. `target_entropy` is for
    each dimension of an action.
    """
    log_ratio = online.sub("temperature", {})["values"]
    temperature = first_temperature * torch.exp(log_ratio).detach()

    outputs = online.constant(batch["next"])
    action, log_probability = squashed_draw(outputs, batch["next_noise"])
    value = torch.minimum(*_critics(target.sub, batch["next"], outputs, action))
    goal = batch["reward"] + batch["discount"] * (value - temperature * log_probability)

    outputs = online(batch["now"])
    first, second = _critics(online.sub, batch["now"], outputs, batch["action"])
    critics = sum(regression_loss(q - goal, huber_delta) for q in (first, second)) / 2

    action, log_probability = squashed_draw(outputs, batch["noise"])
    q = torch.minimum(*_critics(partial(online.sub, frozen=True), batch["now"], outputs, action))
    actor = temperature * log_probability - q
    tuning = -log_ratio * (log_probability + target_entropy * online.spec.actions).detach()
    metrics = {"entropy": -log_probability, "temperature": temperature}
    return critics + actor + tuning, (first + second) / 2 - goal, metrics


@capturable
def learned_number(weights: Batch, inputs: Batch) -> Tensor:
    """A sub-network that is one weight, `number`, and has no inputs. -> [1]."""
    return weights["number"] * 1.0


def _critics(
    sub: Callable[..., Batch], inputs: Batch, outputs: Batch, action: Tensor
) -> list[Tensor]:
    """Both critics' Q-values of `action`, each [B].

    If the actor is recurrent, the critics also get its hidden state from `outputs`.
    """
    memory = {"state": outputs["state"].detach()} if "state" in outputs else {}
    inputs = inputs | memory | {"action": action}
    return [sub(name, inputs)["values"][:, 0] for name in ("critic1", "critic2")]
