"""The constants and weight shapes of the attention that pools a set of entities into a vector.

An entity is a row x of features, and its context c is the rest of the agent's observation:

    x' = x + c @ shift                                 so it can be compared with the agent's own
    z = [x', log(x'² @ softmax(metrics) + floor) / 2]  its features, and learned distances
    h = relu(z @ hidden + c @ context)
    scores = gain × (z @ direct + h @ scores)          one for each head

Each head takes a softmax over the entities that are present and one more score of 0, which stands
for none of them. It gives the weighted sum of z, and the weight of none. So an empty set needs no
special case, and a head can count. A head may favour small distances, large ones, or neither.
"""

SETS = "sets/"  # begins the names of these weights, which go on with the set's name
METRICS = 2
DISTANCE_FLOOR = 1e-3  # of a squared distance, in standardised features
# Adam moves a weight by about its learning rate. Without a gain, it would take most of a run for
# attention to grow sharp enough to pick one entity out of dozens.
GAIN = 8.0
ABSENT = -1e9  # the score of an absent entity


def attention_shapes(
    features: int, context: int, units: int, heads: int
) -> dict[str, tuple[int, ...]]:
    """The shape of each weight that pools one set, by name.

    `features` is the width of an entity, and `context` that of the agent's flat features. The
    hidden layer has `units` units. The shift and the metrics are stored flat, and so start at zero.
    """
    width = features + METRICS
    return {
        "shift": (context * features,),
        "metrics": (features * METRICS,),
        "hidden": (width, units),
        "context/kernel": (context, units),
        "context/bias": (units,),
        "direct": (width, heads),
        "scores/kernel": (units, heads),
        "scores/bias": (heads,),
    }


def pooled_width(features: int, heads: int) -> int:
    """The length of the vector into which `heads` heads pool entities of `features` features."""
    return heads * (features + METRICS + 1)
