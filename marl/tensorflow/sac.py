"""The loss of the soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf
from tensorflow import Tensor

from marl.tensorflow import (
    Batch,
    Model,
    Target,
    capturable,
    in_scale,
    regression_loss,
    squashed_draw,
)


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
    """Soft actor-critic's loss: the sum of the critics', the actor's and the temperature's.

    The temperature starts at `first_temperature`, times any "return_scale" of the batch, and is
    tuned so that the policy's entropy per action dimension nears `target_entropy`. The critics'
    loss is the squared TD error, or the Huber loss with threshold `huber_delta`. Actions are
    sampled with `batch["noise"]` and `batch["next_noise"]`, standard normals of the actions' shape.

    Returns each transition's loss [B] and TD error [B], and the entropy and temperature to log.
    """
    log_ratio = online.sub("temperature", {})["values"]
    temperature = (
        first_temperature * batch.get("return_scale", 1.0) * tf.stop_gradient(tf.exp(log_ratio))
    )

    outputs = online.constant(batch["next"])
    action, log_probability = squashed_draw(outputs, batch["next_noise"])
    value = tf.minimum(*_critics(target.sub, batch["next"], outputs, action))
    goal = batch["reward"] + batch["discount"] * (value - temperature * log_probability)

    outputs = online(batch["now"])
    first, second = _critics(online.sub, batch["now"], outputs, batch["action"])
    errors = [in_scale(q - goal, batch) for q in (first, second)]
    critics = sum(regression_loss(error, huber_delta) for error in errors) / 2

    action, log_probability = squashed_draw(outputs, batch["noise"])
    q = tf.minimum(*_critics(partial(online.sub, frozen=True), batch["now"], outputs, action))
    actor = in_scale(temperature * log_probability - q, batch)
    tuning = -log_ratio * tf.stop_gradient(log_probability + target_entropy * online.spec.actions)
    metrics = {"entropy": -log_probability, "temperature": temperature}
    return critics + actor + tuning, (errors[0] + errors[1]) / 2, metrics


@capturable
def learned_number(weights: Batch, inputs: Batch) -> Tensor:
    """Return the trainable scalar `weights["number"]`, of shape [1], and ignore `inputs`.

    It lets a single number, such as the log of SAC's temperature factor, be trained like a network.
    """
    return weights["number"] * 1.0


def _critics(
    sub: Callable[..., Batch], inputs: Batch, outputs: Batch, action: Tensor
) -> list[Tensor]:
    """Return the Q-values that SAC's two critics give to `action`, as two tensors of shape [batch].

    `inputs` holds the observations, and `sub(name, inputs)` is a function that runs the named
    critic, online or target. `outputs` is the actor's output dict. If the actor is recurrent, that
    dict has its hidden state, which the critics also read.
    """
    memory = {"state": tf.stop_gradient(outputs["state"])} if "state" in outputs else {}
    inputs = inputs | memory | {"action": action}
    return [sub(name, inputs)["values"][:, 0] for name in ("critic1", "critic2")]
