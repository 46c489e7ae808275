"""Builds the ONNX graph of a team's policy, whether its agents share a network or have one each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from marl.agents.policy_spec import PolicySpec
from marl.config.built_ins import is_user_code
from marl.core.actions import LOG_SCALES
from marl.core.backends import backend_function, load_backend
from marl.core.interfaces import Placement
from marl.core.specs import ESTIMATOR, Weights
from marl.envs.spec.teams import TeamSpec
from marl.errors import MarlError, blaming
from marl.onnx.entities import set_inputs
from marl.onnx.graph import FLOAT, OPSET, Graph
from marl.onnx.inputs import network_inputs, observed_rows
from marl.onnx.layers import Values, complete, forward, standardise
from marl.registry import Parts
from marl.runs.policies import SavedPolicy


def build(
    graph: Graph, team: TeamSpec, policy: SavedPolicy, parts: Parts
) -> dict[str, tuple[str, int]]:
    """Add all the nodes of `team`'s trained policy to the ONNX `graph`.

    Returns a dict from each of the policy's outputs to its tensor's name and its size per sample.
    `parts` looks up the code of the run's components: its mean-action estimator and any custom
    network.
    """
    spec, network = policy.spec, policy.spec.network
    if network.backend == "tensorflow":
        raise MarlError(
            f"the network {network.factory} is a Keras model, and only built-in networks and "
            "torch modules can be exported"
        )
    inputs, run = _declare_inputs(graph, team, spec, parts), partial(_network, graph, spec, parts)
    if spec.networks == 1:
        outputs = run(policy.weights[0], inputs)
    else:
        outputs = _per_agent_networks(graph, policy, inputs, run)
    widths, space = network.all_outputs | network.shared_outputs, network.action_space
    if space.kind == "Box" and {"locations", "log_scales"} <= outputs.keys():  # a squashed Gaussian
        outputs["log_scales"] = graph.op("Clip", outputs["log_scales"], *LOG_SCALES)
        outputs["means"], widths["means"] = graph.op("Tanh", outputs["locations"]), space.width
    is_gaussian = "means" in outputs and outputs.keys() & {"log_deviation", "log_scales"}
    if space.kind == "Box" and is_gaussian:
        centre, reach = space.scaling
        if "log_deviation" in outputs:
            with np.errstate(divide="ignore"):  # a Box's low may equal its high
                outputs["log_deviation"] = graph.op("Add", outputs["log_deviation"], np.log(reach))
        outputs["means"] = graph.op("Add", centre, graph.op("Mul", reach, outputs["means"]))
        if space.is_whole:
            low, high = space.bounds
            within = graph.op("Min", graph.op("Max", outputs["means"], low), high)
            outputs["action"], widths["action"] = graph.op("Round", within), space.width
    return {"next_state" if n == "state" else n: (outputs[n], width) for n, width in widths.items()}


def _declare_inputs(graph: Graph, team: TeamSpec, spec: PolicySpec, parts: Parts) -> Values:
    network, observation = spec.network, team.observation
    if network.sets:
        inputs, newest, width = set_inputs(graph, spec, observation)
    else:
        rows = observed_rows(graph, observation, spec.frames.count)
        inputs = network_inputs(graph, spec, observation, rows)
        newest, width = graph.op("Gather", rows, -1, axis=1), observation.width
    if network.estimator_weights and spec.mean_action:
        with blaming(f"the estimator {spec.mean_action.estimator}"):
            estimator = parts.mean_field(spec.mean_action)
            inputs |= estimator.onnx_inputs(graph, network.estimator_inputs, newest, width)
    elif "mean_action" in network.inputs:
        mean = graph.input("mean_action", network.inputs["mean_action"])
        is_given_whole = spec.mean_action and (
            is_user_code(spec.mean_action.estimator)
            or parts.mean_field(spec.mean_action).in_raw_units
        )
        width = network.widths["mean_action"]
        inputs["mean_action"] = mean if is_given_whole else graph.scale(mean, width)
    if spec.agent_ids:
        numbers = graph.reshape(graph.input("agent_id", (), np.int64), 1)
        one_hot = graph.op("Equal", numbers, np.arange(spec.agent_ids))
        inputs["agent_id"] = graph.op("Cast", one_hot, to=FLOAT)
    if network.gru_units:
        inputs["state"] = graph.input("state", (network.gru_units,))
    return inputs


def _network(
    graph: Graph, spec: PolicySpec, parts: Parts, weights: Weights, inputs: Values
) -> Values:
    """Add the policy network with these `weights` to `graph`, and return its outputs by name.

    This includes its input and output normalisation, and the mean-action estimator if that has
    learned weights. `parts` finds the code of the estimator and of any custom network.
    """
    network = spec.network
    if network.estimator_weights and spec.mean_action:
        estimator_weights = {name: weights[ESTIMATOR + name] for name in network.estimator_weights}
        with blaming(f"the estimator {spec.mean_action.estimator}"):
            mean = parts.mean_field(spec.mean_action).onnx_layer(graph, estimator_weights, inputs)
        inputs = inputs | {"mean_action": mean}
    inputs = standardise(graph, network, weights, inputs)
    if network.factory:
        outputs = _module(graph, spec, parts, weights, inputs)
    else:
        outputs = forward(graph, network, weights, inputs)
    return complete(graph, network, weights, outputs)


def _module(
    graph: Graph, spec: PolicySpec, parts: Parts, weights: Weights, inputs: Values
) -> Values:
    """Convert the user's custom torch network to ONNX nodes, and add them to `graph`.

    The network's code is looked up in `parts`, and `weights` are loaded into it. Returns a dict
    from each output's name to its tensor in the graph.
    """
    network, backend = spec.network, load_backend("torch", Placement(device="cpu"))
    if network.gru_units:  # a recurrent module reads sequences, here of one step
        ones = graph.op("Shape", graph.columns(inputs["state"], 0, 1))
        inputs = inputs | {"present": graph.op("Expand", 1.0, ones)}
        for name in (name for name in network.inputs if name != "mean_action"):
            inputs[name] = graph.op("Unsqueeze", inputs[name], [1])
    built: Any = backend.network(
        network, weights, parts.network_code(network, spec.mean_action, "torch")
    )
    traced = graph.include(
        backend_function("torch", "modules:to_onnx")(built.module, OPSET), inputs
    )
    return dict(zip(network.all_outputs, traced.values(), strict=True))


def _per_agent_networks(
    graph: Graph, policy: SavedPolicy, inputs: Values, run: Callable[[Weights, Values], Values]
) -> Values:
    """Add one network per agent to `graph`, for a policy whose agents do not share weights.

    Each sample in the batch goes through the network that its "agent_id" input selects, and the
    outputs keep the batch's order. `run(weights, inputs)` adds one network and returns its outputs.
    """
    numbers, places, results = graph.input("agent_id", (), np.int64), [], []
    for number, weights in enumerate(policy.weights):
        rows = graph.op("Reshape", graph.op("NonZero", graph.op("Equal", numbers, number)), [-1])
        places.append(rows)
        results.append(run(weights, {n: graph.op("Gather", x, rows) for n, x in inputs.items()}))
    order = graph.reshape(graph.join(places), 1)
    joined = {name: graph.join([result[name] for result in results], axis=0) for name in results[0]}
    return {name: graph.op("ScatterND", x, order, x) for name, x in joined.items()}
