"""The constants and weight shapes of the attention that pools a set of entities into a vector.

An entity is a row x of features, and its context c is the rest of the agent's observation:

    x' = x + c @ shift                         so that it can be compared with the agent's own
    d = sqrt(x'² @ softmax(metrics) + floor)   its learned distances
    z = [x', log d]
    h = relu(z @ hidden + c @ context)
    scores = gain × (z @ direct + h @ scores)  one for each head

Each head takes a softmax over the entities that are present and one more score of 0, which stands
for none of them. It gives the weighted sums of z and of the direction x' / d₁, and the weight of
none. So an empty set needs no special case, and a head can count. The direction keeps its size as
a crowd grows denser, while the nearest entity's x' shrinks below what noisy rewards can teach.
"""

import numpy as np

SETS = "sets/"  # begins the names of these weights, which go on with the set's name
METRICS = 2
DISTANCE_FLOOR = 1e-3  # of a squared distance, in standardised features
# Adam moves a weight by about its learning rate. Without a gain, attention would take most of a run
# to grow sharp. With too much, noisy gradients blur it.
GAIN = 3.0
FIRST_POWERS = -8.0, 4.0  # of the distance, by which the first and the last head begin to weigh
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


def first_scores(width: int, heads: int) -> np.ndarray:
    """The initial weights "direct", [width, heads], whose heads range from the near to the far."""
    direct = np.zeros((width, heads), np.float32)
    direct[-METRICS:] = np.linspace(*FIRST_POWERS, heads) / (GAIN * METRICS)
    return direct


def pooled_width(features: int, heads: int) -> int:
    """The length of the vector into which `heads` heads pool entities of `features` features."""
    return heads * (2 * features + METRICS + 1)
