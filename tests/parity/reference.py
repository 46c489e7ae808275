"""The networks and losses in plain float64 numpy: a third witness that shares no code."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from marl.core.batches import SparseRows


def densify(view):
    if not isinstance(view, SparseRows):
        return view.astype(float)
    dense = np.zeros((len(view), view.width))
    dense[np.repeat(np.arange(len(view)), np.diff(view.offsets)), view.columns] = view.values
    return dense


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def forward(spec, weights, inputs):
    def linear(name, x):
        return x @ weights[f"{name}/kernel"].astype(float) + weights[f"{name}/bias"]

    def layers(name, x):
        for index in range(sum(key.startswith(name) for key in weights) // 2):
            x = linear(f"{name}{index}", x)
            x = np.maximum(x, 0) if spec.activation == "relu" else np.tanh(x)
        return x

    x = densify(inputs["observation"])
    if spec.conv_channels:
        x = x.reshape(-1, *spec.inputs["observation"])
        for index in range(len(spec.conv_channels)):
            patches = sliding_window_view(x, (3, 3), axis=(1, 2))
            x = np.einsum("byxchw,hwco->byxo", patches, weights[f"conv{index}/kernel"])
            x = np.maximum(x + weights[f"conv{index}/bias"], 0)
        x = x.reshape(len(x), -1)
    x = layers("view", x)
    if spec.features:
        x = np.concatenate([x, layers("features", inputs["agent_id"])], -1)
    if spec.gru_units:
        state = inputs["state"]
        for time in range(x.shape[1]):
            driven = np.split(linear("gru_input", x[:, time]), 3, -1)
            carried = np.split(linear("gru_state", state), 3, -1)
            reset, keep = sigmoid(driven[0] + carried[0]), sigmoid(driven[1] + carried[1])
            new = (1 - keep) * np.tanh(driven[2] + reset * carried[2]) + keep * state
            state = np.where(inputs["present"][:, time, None], new, state)
        x = state
    logits = linear("logits", layers("actor", x)) if spec.actor_outputs else None
    if "mean_action" in spec.inputs:
        x = np.concatenate([x, layers("mean", inputs["mean_action"])], -1)
    return linear("values", layers("head", x)), logits


def softmax(scores):
    odds = np.exp(scores - scores.max())
    return odds / odds.sum()


def legal_actions(inputs, row, count):
    return np.flatnonzero(inputs["legal"][row]) if "legal" in inputs else np.arange(count)


def targets(spec, case, online, target, batch):
    next_q, next_logits = forward(spec, target, batch["next"])
    if spec.actor_outputs:
        scores = next_logits
    elif case.target == "greedy":
        scores = forward(spec, online, batch["next"])[0]
    else:
        scores = next_q / batch["temperature"]
    values = np.zeros(len(next_q))
    for row in np.flatnonzero(batch["discount"]):
        legal = legal_actions(batch["next"], row, spec.actions)
        q, score = next_q[row, legal], scores[row, legal]
        values[row] = q[score.argmax()] if case.target == "greedy" else softmax(score) @ q
    return batch["reward"] + batch["discount"] * values


def mean_loss(spec, case, weights, batch, y, fixed_q):
    """`y` and `fixed_q` are the terms that carry no gradient."""
    q, logits = forward(spec, weights, batch["now"])
    size = np.abs(q[np.arange(len(q)), batch["action"]] - y)
    losses = size**2
    if delta := case.huber:
        losses = np.where(size <= delta, size**2 / 2, delta * (size - delta / 2))
    for row in range(len(q) if spec.actor_outputs else 0):
        legal = legal_actions(batch["now"], row, spec.actions)
        policy = softmax(logits[row, legal])
        entropy = -policy @ np.log(policy)
        losses[row] -= policy @ fixed_q[row, legal] + batch["temperature"] * entropy
    return np.average(losses, weights=batch["weight"])
