"""Checks that a torch and a TensorFlow version of a loss or a network agree."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from marl.config.layers import with_parts
from marl.config.loading import load_config
from marl.core.backends import BACKENDS
from marl.core.batches import Batch
from marl.core.interfaces import Loss
from marl.core.models import ModelSpec
from marl.core.specs import ADAM_BETAS, ALIVE, Shapes, Weights
from marl.errors import MarlError
from marl.registry import Part, Parts
from marl.standalone import StandaloneLearner, make_learner

__all__ = ["assert_parity"]

Convert = Callable[[Weights], Sequence[np.ndarray]]
ROWS = 16


def assert_parity(
    torch_version: Callable[..., Any],
    tensorflow_version: Callable[..., Any],
    *,
    inputs: Mapping[str, tuple[int, ...]] | None = None,
    actions: Any = 3,
    batch: Batch | None = None,
    algorithm: Part = None,
    convert: Convert | None = None,
    tolerance: float = 1e-5,
    seed: int = 0,
    **settings: Any,
) -> None:
    """Check that the torch and TensorFlow versions of a loss or a network agree.

    Raises AssertionError, listing where values or gradients differ by more than `tolerance`.

    The versions are two losses `(online, target, batch)`, tried on the built-in network, or two
    network factories `(inputs, actions)`, tried with dropout off. Both get the same weights and the
    same `batch`, which is sampled from `seed` unless it is given. `inputs` gives each input's shape
    for one example, by default a small observation and mean action. `actions` is the number of
    actions, or a Gymnasium space. `algorithm`, such as "ppo", and `settings`, such as
    `huber_delta=1.0`, are passed to `make_learner`.

    The two networks' weights are paired in the order in which each lists them. Where that will not
    do, `convert` turns torch's `state_dict`, as arrays, into a list in the order of the Keras
    model's float variables.
    """
    rng, is_loss = np.random.default_rng(seed), _takes(torch_version, 3)
    if _takes(torch_version, 2) == is_loss or is_loss != _takes(tensorflow_version, 3):
        raise MarlError(
            "assert_parity takes two losses (online, target, batch) or two networks "
            "(inputs, actions)"
        )
    shapes = inputs or {
        "observation": (5,),
        "mean_action": (actions if isinstance(actions, int) else 3,),
        **_default_extras(algorithm),
    }
    common = {"seed": seed, "algorithm": algorithm, "device": "cpu", "max_grad_norm": None}
    learners = [
        make_learner(
            shapes,
            actions,
            backend=backend,
            network=None if is_loss else version,
            loss=_revealing(version) if is_loss else _of_outputs,
            **common | settings,
        )
        for backend, version in zip(BACKENDS, (torch_version, tensorflow_version), strict=True)
    ]
    batch = batch or _random_batch(learners[0].network.model_spec, rng)
    torch_state, tf_state = (learner.get_state() for learner in learners)
    translate = _Translation(
        torch_state["online"], tf_state["online"], convert, pairs_all=not is_loss
    )
    for role in ("online", "target"):  # perturbed separately, so that mixing them up shows
        torch_state[role] = {name: _jolt(array, rng) for name, array in torch_state[role].items()}
        tf_state[role] |= translate(torch_state[role])
    for learner, state in zip(learners, (torch_state, tf_state), strict=True):
        learner.set_state(state)

    (torch_results, torch_gradient), (tf_results, tf_gradient) = (
        _run(learner, batch, is_loss) for learner in learners
    )
    frozen = {name: np.zeros_like(array) for name, array in torch_state["online"].items()}
    for name, array in translate(frozen | torch_gradient).items():
        label = f"the gradient of {translate.label(name)}"
        torch_results[label] = array
        tf_results[label] = tf_gradient.get(name, 0 * array)
    if gaps := list(_gaps(torch_results, tf_results, tolerance)):
        heading = f"torch and TensorFlow differ by more than {tolerance:g} in:"
        raise AssertionError("\n  ".join([heading, *gaps]))


def _default_extras(algorithm: Part) -> Shapes:
    """Return small test shapes, by name, for the extra inputs that `algorithm` needs in training.

    An example is the global state that a centralised critic reads. An algorithm that learns from
    whole teams also gets "alive", the mask of living agents.
    """
    parts = Parts.for_new({"algorithm": algorithm})
    config = with_parts(load_config(), parts)
    instance = parts.algorithm(config.algorithm, config.options)
    return dict.fromkeys(instance.training_inputs, (6,)) | (
        {ALIVE: (4,)} if instance.experience.is_joint else {}
    )


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return count == 2 or not _takes(function, 2)


def _revealing(loss: Loss) -> Loss:
    """Wrap a loss function so that a test can read its per-example losses.

    A loss function returns (losses, errors), but a gradient update reports only the errors (such as
    TD errors) for each example. So when `batch["reveal"]` is 1, the wrapper returns (losses,
    losses) instead.
    """

    def revealing(online: Any, target: Any, batch: Batch) -> Any:
        returned = loss(online, target, {k: v for k, v in batch.items() if k != "reveal"})
        if not isinstance(returned, tuple | list) or len(returned) < 2:
            return returned  # for the learner to refuse
        losses, errors, *metrics = returned
        if len(getattr(losses, "shape", ())) != 1 or len(getattr(errors, "shape", ())) != 1:
            return returned
        return losses, losses * batch["reveal"] + errors * (1 - batch["reveal"]), *metrics

    return revealing


def _of_outputs(online: Any, target: Any, batch: Batch) -> Any:
    """A dummy loss for comparing two networks' gradients, which runs on either backend.

    It sums the squared distance of every output of `online` from an arbitrary constant, so that
    every output contributes to the gradient.
    """
    outputs, total = online(batch["now"], training=False), 0
    for name, width in online.spec.all_outputs.items():
        for column in range(width):
            total += (outputs[name][:, column] - column - 1) ** 2 / width**3
    return total, total


def _random_batch(model: ModelSpec, rng: np.random.Generator) -> Batch:
    """A batch of `ROWS` random transitions, shaped for the networks that `model` describes.

    It has every field that any built-in loss reads, such as "reward", "advantage" and "noise".
    """
    spec, rows = model.policy, (ROWS, model.team_size) if model.team_size else (ROWS,)
    action = spec.action_space.random(math.prod(rows), None, rng)
    is_taken = spec.action_space.vectors(action).reshape(*rows, -1) > 0

    def moment() -> Batch:
        shapes = {name: [size or 3 for size in shape] for name, shape in spec.all_inputs.items()}
        inputs: Batch = {name: rng.normal(size=(*rows, *shape)) for name, shape in shapes.items()}
        for name in {"present", *spec.masks} & inputs.keys():
            inputs[name] = (inputs[name] > -1).astype(float)
        inputs["legal"] = (rng.random(is_taken.shape) < 0.6) | is_taken
        inputs |= {name: rng.normal(size=(ROWS, *s)) for name, s in model.training_inputs.items()}
        return inputs | ({ALIVE: rng.random(rows) < 0.8} if model.team_size else {})

    return {
        "now": moment(),
        "next": moment(),
        "action": action.reshape(*rows, *action.shape[1:]),
        "reward": rng.normal(size=ROWS),
        "discount": 0.9 * (np.arange(ROWS) % 4 > 0),
        "weight": rng.uniform(0.1, 1, ROWS),
        "temperature": 0.7,
        **{name: rng.normal(size=ROWS) for name in ("advantage", "return")},
        "log_probability": rng.uniform(-2, -0.5, rows),
        **{name: rng.normal(size=is_taken.shape) for name in ("noise", "next_noise")},
        "policy": is_taken / is_taken.sum(axis=-1, keepdims=True).clip(min=1),
    }


def _jolt(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a little noise to a float `array` of weights. An array of another type is unchanged.

    Initial biases of 0 and scales of 1 could otherwise hide a difference between the backends.
    """
    is_float = array.dtype.kind == "f"
    return np.asarray(array + rng.normal(0, 0.05, array.shape), array.dtype) if is_float else array


def _run(learner: StandaloneLearner, batch: Batch, is_loss: bool) -> tuple[Weights, Weights]:
    """Run `learner` on `batch` at a learning rate of 0, and return two dicts of arrays to compare.

    The first has the network's outputs and, if a loss is being tested (`is_loss`), the losses,
    errors and metrics. The second has the gradient of each weight.
    """
    inputs, network = batch["now"], learner.network
    if network.model_spec.team_size:  # a batch of teams: compare the first agent's outputs
        inputs = {name: np.asarray(inputs[name])[:, 0] for name in network.spec.all_inputs}
    found = {f"the output '{name}'": x for name, x in network.predict(inputs).items()}
    update = learner.update(batch | {"reveal": 0.0}, learning_rate=0)
    means = learner.get_state()["adam_mean"]
    if is_loss:
        found["each row's loss"] = learner.update(batch | {"reveal": 1.0}, learning_rate=0).errors
        found["each row's error"] = update.errors
        found |= {f"the metric '{name}'": np.array(x) for name, x in update.metrics.items()}
    return found, {name: mean / (1 - ADAM_BETAS[0]) for name, mean in means.items()}


def _gaps(on_torch: Weights, on_tf: Weights, tolerance: float) -> Iterator[str]:
    """Compare the two backends' arrays by name, and yield a message for each mismatch.

    A mismatch is an array that one lacks, or whose shapes differ, or whose values differ by more
    than `tolerance`.
    """
    for name in on_torch | on_tf:
        if name not in on_torch or name not in on_tf or on_torch[name].shape != on_tf[name].shape:
            shapes = [side[name].shape if name in side else "absent" for side in (on_torch, on_tf)]
            yield f"{name}: {shapes[0]} on torch, {shapes[1]} on TensorFlow"
            continue
        gap = np.nan_to_num(np.abs(on_torch[name] - on_tf[name]), nan=np.inf)
        if count := int((gap > tolerance).sum()):
            at = np.unravel_index(gap.argmax(), gap.shape)
            yield (
                f"{name}: {count} of {gap.size}, most at {list(map(int, at))}, where torch has "
                f"{on_torch[name][at]:.7g} and TensorFlow {on_tf[name][at]:.7g}"
            )


class _Translation:
    """A converter of a torch network's weights or gradients to TensorFlow's names and axis order.

    Weights are matched by name where possible. The rest are matched by their order, or by the
    user's `convert` function if one is given. With `pairs_all=True`, names are ignored altogether.
    """

    def __init__(
        self, torch_weights: Weights, tf_weights: Weights, convert: Convert | None, pairs_all: bool
    ) -> None:
        self._same = [name for name in torch_weights if name in tf_weights and not pairs_all]
        torch_shapes, tf_shapes = (
            {
                name: x.shape
                for name, x in side.items()
                if x.dtype.kind == "f" and name not in self._same
            }
            for side in (torch_weights, tf_weights)
        )
        self._torch_names, self._shapes = list(torch_shapes), tf_shapes
        self._convert = convert if torch_shapes else None

    def __call__(self, weights: Weights) -> Weights:
        to_convert = {name: array for name, array in weights.items() if name not in self._same}
        arrays = list((self._convert or self._in_order)(to_convert))
        if (shapes := [np.shape(array) for array in arrays]) != list(self._shapes.values()):
            raise AssertionError(
                f"the networks' weights do not pair up: torch's come to {shapes}, and "
                f"TensorFlow's are {self._shapes}. If the networks do match, pass `convert`"
            )
        same = {name: weights[name] for name in self._same}
        return same | dict(zip(self._shapes, arrays, strict=True))

    def label(self, name: str) -> str:
        """Return the label to show for the TensorFlow weight `name` in an error message.

        If the weight was matched to a torch weight by their order, the label gives both names, as
        "torch_name (tensorflow_name)". Otherwise it is just `name`.
        """
        if self._convert or name in self._same:
            return name
        return f"{self._torch_names[list(self._shapes).index(name)]} ({name})"

    def _in_order(self, weights: Weights) -> list[np.ndarray]:
        """List torch's weights in order, with each kernel transposed to Keras's layout.

        torch's kernels are [out, in, *window], and Keras's are [*window, in, out].
        """
        arrays = [weights[name] for name in self._torch_names]
        for place, (name, x) in enumerate(zip(self._shapes, arrays, strict=False)):
            if name.endswith("kernel") and x.ndim > 1:
                arrays[place] = x.transpose(*range(2, x.ndim), 1, 0)
        return arrays
