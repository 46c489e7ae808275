"""Pools sets of entities in numpy, step by step as the backends' `entities.py` do.

`marl.core.entities` has the equations.
"""

import numpy as np

from marl.core.batches import Batch
from marl.core.entities import ABSENT, DISTANCE_FLOOR, GAIN, METRICS, SETS
from marl.core.specs import PRESENT, NetworkSpec, Weights


def with_sets(
    spec: NetworkSpec, weights: Weights, inputs: Batch, observation: np.ndarray
) -> np.ndarray:
    """Join the flat `observation`, [..., features], to a pooled vector for each set in `inputs`.

    `spec` names the sets. Each time step of a stack of frames is pooled apart, by the same weights.
    """
    codes = [observation]
    for name in spec.sets:
        entities = inputs[name].reshape(-1, *inputs[name].shape[-2:])
        present = inputs[name + PRESENT].reshape(entities.shape[:2])
        context = observation.reshape(-1, observation.shape[-1]).repeat(spec.frames(name), 0)
        pooled = attend(weights, name, entities, present, context)
        codes.append(pooled.reshape(*observation.shape[:-1], -1))
    return np.concatenate(codes, -1)


def attend(
    weights: Weights, name: str, entities: np.ndarray, present: np.ndarray, context: np.ndarray
) -> np.ndarray:
    """Pool `entities`, [B, N, F], by attention with the weights of the set `name`. -> [B, width].

    `present`, [B, N], is 1 for the entities that count. `context` is [B, flat features].
    """

    def weight(key: str) -> np.ndarray:
        return weights[f"{SETS}{name}/{key}"]

    def times(kernel: np.ndarray, x: np.ndarray) -> np.ndarray:
        product: np.ndarray = kernel.T @ x.reshape(len(x), -1)
        return product.reshape(-1, *x.shape[1:])

    features = entities.shape[2]
    # From here the batch is the last axis, since a CPU is slow along a short one.
    is_present, context = present.T.copy() > 0, context.T[:, None]
    x = np.where(is_present, entities.T.copy(), 0)
    x += times(weight("shift").reshape(-1, features), context)
    logits = GAIN * weight("metrics").reshape(features, METRICS)
    metrics = np.exp(logits - logits.max(0))
    z = np.concatenate([x, np.log(times(metrics / metrics.sum(0), x * x) + DISTANCE_FLOOR) / 2])
    hidden = times(weight("hidden"), z)
    hidden += times(weight("context/kernel"), context) + weight("context/bias")[:, None, None]
    np.maximum(hidden, 0, out=hidden)
    scores = times(GAIN * weight("direct"), z) + times(GAIN * weight("scores/kernel"), hidden)
    scores += ~is_present * np.float32(ABSENT) + GAIN * weight("scores/bias")[:, None, None]
    highest = np.maximum(scores.max(1, keepdims=True), 0)
    odds, none = np.exp(scores - highest), np.exp(-highest)
    values = np.concatenate([z, x * np.exp(-z[features])])
    pooled = np.concatenate([np.einsum("hnb,fnb->hfb", odds, values), none], 1)
    pooled /= odds.sum(1, keepdims=True) + none
    return pooled.reshape(-1, len(entities)).T
