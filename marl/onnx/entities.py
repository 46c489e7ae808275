"""Sets of entities in an ONNX graph: their inputs, of any length, and the attention over them.

`marl.core.entities` has the equations.
"""

import numpy as np

from marl.agents.policy_spec import PolicySpec
from marl.core.entities import ABSENT, DISTANCE_FLOOR, GAIN, METRICS, SETS, pooled_width
from marl.core.models import under
from marl.core.specs import PRESENT, NetworkSpec, Weights
from marl.envs.spec.observations import ObservationSpec
from marl.envs.spec.sets import EntitySet, set_layout
from marl.onnx.graph import FLOAT, Graph
from marl.onnx.inputs import input_name, read_part


def set_inputs(
    graph: Graph, policy: PolicySpec, spec: ObservationSpec
) -> tuple[dict[str, str], str, int]:
    """Declare a graph input for each part of an observation, for a `policy` that reads its sets.

    `spec` is the observation's layout. Returns the network's inputs by name, and the name and the
    width of a tensor that has the newest observation's flat features.
    """
    layout, frames = set_layout(spec), policy.frames.count
    history = (frames,) if frames > 1 else ()
    inputs = {}
    for name, each in zip(policy.network.sets, layout.sets, strict=True):
        inputs[name], inputs[name + PRESENT] = _set(graph, spec, each, history)
    if layout.others:
        columns = [
            read_part(graph, part, input_name(spec, part), history) for part in layout.others
        ]
        features = graph.join(columns)
    else:
        entities = inputs[policy.network.sets[0]]
        rows = graph.op("Mul", graph.op("Shape", entities, end=1), frames)
        features = graph.op("ConstantOfShape", rows)
    width = max(len(layout.columns), 1)
    inputs["observation"] = graph.reshape(features, *policy.network.inputs["observation"])
    return inputs, graph.op("Gather", graph.reshape(features, frames, width), -1, axis=1), width


def mask_name(spec: ObservationSpec, each: EntitySet) -> str | None:
    """The graph input that says which rows of a set count, or None if all of them do.

    A sequence has one, so that agents who see different numbers of entities can share a batch.
    """
    if each.mask:
        return input_name(spec, each.mask)
    return input_name(spec, each.part) + PRESENT if each.part.is_sequence else None


def _set(
    graph: Graph, spec: ObservationSpec, each: EntitySet, history: tuple[int, ...]
) -> tuple[str, str]:
    """Declare one set's inputs, and return its entities, zero where absent, and its mask."""
    op = graph.op
    shape: tuple[int | str, ...] = (*history, f"{each.name}_rows")
    entities = graph.input(input_name(spec, each.part), (*shape, each.part.shape[1]))
    entities = op("Mul", entities, each.part.scale)
    if (mask := mask_name(spec, each)) is None:
        return entities, op("Expand", 1.0, op("Shape", entities, end=-1))
    is_absent = op("Equal", graph.input(mask, shape), 0.0)
    entities = op("Where", op("Unsqueeze", is_absent, [-1]), 0.0, entities)
    return entities, op("Cast", op("Not", is_absent), to=FLOAT)


def with_sets(
    graph: Graph, spec: NetworkSpec, weights: Weights, inputs: dict[str, str], observation: str
) -> str:
    """Join the flat `observation`, [batch, features], to a pooled vector for each set."""
    codes = [observation]
    for name in spec.sets:
        axes = len(spec.inputs[name])
        context = graph.reshape(observation, *[1] * (axes - 1), spec.widths["observation"])
        set_weights = under(f"{SETS}{name}/", weights)
        pooled = _attend(graph, set_weights, inputs[name], inputs[name + PRESENT], context, axes)
        width = pooled_width(spec.widths[name], spec.entity_heads)
        codes.append(graph.reshape(pooled, spec.frames(name) * width))
    return graph.join(codes)


def _attend(
    graph: Graph, weights: Weights, entities: str, present: str, context: str, axes: int
) -> str:
    """Pool `entities`, [..., N, F], by attention with one set's `weights`. -> [..., heads, width].

    `present`, [..., N], has `axes` axes, and `context` is [..., 1, flat features].
    """
    op, features = graph.op, len(weights["metrics"]) // METRICS
    logits = GAIN * weights["metrics"].reshape(features, METRICS)
    metrics = np.exp(logits - np.logaddexp.reduce(logits))
    # One more entity, of zeros, stands for none. It also spares the runtime an empty axis.
    one_more = [0] * (2 * axes) + [1, 0]
    x, present = op("Pad", entities, one_more), op("Unsqueeze", present, [-1])
    is_present = op("Greater", op("Pad", present, one_more), 0.0)
    is_none = op("Pad", op("Mul", present, 0.0), one_more, 1.0)
    x = op("Add", x, op("MatMul", context, weights["shift"].reshape(-1, features)))
    squares = op("Add", op("MatMul", op("Mul", x, x), metrics), DISTANCE_FLOOR)
    z = graph.join([x, op("Mul", op("Log", squares), 0.5)])
    from_context = graph.dense(weights, "context", context)
    hidden = op("Relu", op("Add", op("MatMul", z, weights["hidden"]), from_context))
    scores = op("Add", op("MatMul", z, weights["direct"]), graph.dense(weights, "scores", hidden))
    others = op("Mul", op("Sub", 1.0, is_none), ABSENT)
    attention = op("Softmax", op("Where", is_present, op("Mul", scores, GAIN), others), axis=-2)
    direction = op("Div", x, op("Sqrt", graph.columns(squares, 0, 1)))
    values = graph.join([op("Where", is_present, graph.join([z, direction]), 0.0), is_none])
    return op("MatMul", op("Transpose", attention, perm=[*range(axes - 1), axes, axes - 1]), values)
