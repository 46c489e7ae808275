"""Checks that a torch and a TensorFlow version of a loss or a network agree."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from marl.core.backends import BACKENDS
from marl.core.batches import Batch
from marl.core.interfaces import Loss
from marl.core.specs import ADAM_BETAS, NetworkSpec, Weights
from marl.errors import MarlError
from marl.registry import Part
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
    """Raises AssertionError, listing where values or gradients differ by more than `tolerance`.

    The versions are two losses `(online, target, batch)`, tried on the built-in network, or two
    network factories `(inputs, actions)`, tried with dropout off. Both get the same weights and the
    same batch, which is random unless it is given. `algorithm` and `settings` are `make_learner`'s.

    Networks' weights are paired in order. Where that will not do, `convert` turns torch's
    `state_dict`, as arrays, into a list in the order of the Keras model's float variables.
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
    batch = batch or _random_batch(learners[0].network.spec, rng)
    ours, theirs = (learner.get_state() for learner in learners)
    translate = dict if is_loss else _Translation(ours["online"], theirs["online"], convert)
    for role in ("online", "target"):  # apart, so that mixing them up shows
        ours[role] = {name: _jolt(array, rng) for name, array in ours[role].items()}
        theirs[role] |= translate(ours[role])
    for learner, state in zip(learners, (ours, theirs), strict=True):
        learner.set_state(state)

    (found, gradient), (other, other_gradient) = (_run(one, batch, is_loss) for one in learners)
    frozen = {name: np.zeros_like(array) for name, array in ours["online"].items()}
    for name, array in translate(frozen | gradient).items():
        label = translate.label(name) if isinstance(translate, _Translation) else name
        found[f"the gradient of {label}"] = array
        other[f"the gradient of {label}"] = other_gradient.get(name, np.zeros_like(array))
    if gaps := list(_gaps(found, other, tolerance)):
        heading = f"torch and TensorFlow differ by more than {tolerance:g} in:"
        raise AssertionError("\n  ".join([heading, *gaps]))


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return count == 2 or not _takes(function, 2)


def _revealing(loss: Loss) -> Loss:
    """The same loss, whose errors are its rows' losses when the batch asks for those."""

    def revealing(online: Any, target: Any, batch: Batch) -> Any:
        returned = loss(online, target, {k: v for k, v in batch.items() if k != "reveal"})
        if not isinstance(returned, tuple | list) or len(returned) < 2:
            return returned  # for the learner to refuse
        losses, errors, *figures = returned
        if len(getattr(losses, "shape", ())) != 1 or len(getattr(errors, "shape", ())) != 1:
            return returned
        return losses, losses * batch["reveal"] + errors * (1 - batch["reveal"]), *figures

    return revealing


def _of_outputs(online: Any, target: Any, batch: Batch) -> Any:
    """A loss that every output takes part in, written for both backends at once."""
    outputs, total = online(batch["now"], training=False), 0
    for name, width in online.spec.all_outputs.items():
        for column in range(width):
            total += (outputs[name][:, column] - column - 1) ** 2 / width**3
    return total, total


def _random_batch(spec: NetworkSpec, rng: np.random.Generator) -> Batch:
    action = spec.action_space.random(ROWS, None, rng)

    def moment() -> Batch:
        shapes = {name: [size or 3 for size in shape] for name, shape in spec.all_inputs.items()}
        inputs = {name: rng.normal(size=(ROWS, *shape)) for name, shape in shapes.items()}
        if "present" in inputs:
            inputs["present"] = (inputs["present"] > -1).astype(float)
        legal = (rng.random((ROWS, spec.actions)) < 0.6) | (spec.action_space.vectors(action) > 0)
        return inputs | {"legal": legal}

    return {
        "now": moment(),
        "next": moment(),
        "action": action,
        "reward": rng.normal(size=ROWS),
        "discount": 0.9 * (np.arange(ROWS) % 4 > 0),
        "weight": rng.uniform(0.1, 1, ROWS),
        "temperature": 0.7,
        **{name: rng.normal(size=ROWS) for name in ("advantage", "return")},
        "log_probability": rng.uniform(-2, -0.5, ROWS),
    }


def _jolt(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A little noise, so that no bias is zero and no scale is one."""
    is_float = array.dtype.kind == "f"
    return np.asarray(array + rng.normal(0, 0.05, array.shape), array.dtype) if is_float else array


def _run(learner: StandaloneLearner, batch: Batch, is_loss: bool) -> tuple[Weights, Weights]:
    """What can be compared by name, and the gradient."""
    found = {f"the output '{n}'": x for n, x in learner.network.predict(batch["now"]).items()}
    update = learner.update(batch | {"reveal": 0.0}, learning_rate=0)
    means = learner.get_state()["adam_mean"]
    if is_loss:
        found["each row's loss"] = learner.update(batch | {"reveal": 1.0}, learning_rate=0).errors
        found["each row's error"] = update.errors
        found |= {f"the figure '{name}'": np.array(x) for name, x in update.metrics.items()}
    return found, {name: mean / (1 - ADAM_BETAS[0]) for name, mean in means.items()}


def _gaps(ours: Weights, theirs: Weights, tolerance: float) -> Iterator[str]:
    for name in ours | theirs:
        if name not in ours or name not in theirs or ours[name].shape != theirs[name].shape:
            shapes = [side[name].shape if name in side else "absent" for side in (ours, theirs)]
            yield f"{name}: {shapes[0]} on torch, {shapes[1]} on TensorFlow"
            continue
        gap = np.nan_to_num(np.abs(ours[name] - theirs[name]), nan=np.inf)
        if count := int((gap > tolerance).sum()):
            at = np.unravel_index(gap.argmax(), gap.shape)
            yield (
                f"{name}: {count} of {gap.size}, most at {list(map(int, at))}, where torch has "
                f"{ours[name][at]:.7g} and TensorFlow {theirs[name][at]:.7g}"
            )


class _Translation:
    """From a torch module's weights, or their gradients, to those of a Keras model."""

    def __init__(self, ours: Weights, theirs: Weights, convert: Convert | None) -> None:
        self._ours = [name for name, array in ours.items() if array.dtype.kind == "f"]
        self._shapes = {name: x.shape for name, x in theirs.items() if x.dtype.kind == "f"}
        self._convert = convert

    def __call__(self, weights: Weights) -> Weights:
        arrays = list((self._convert or self._in_order)(weights))
        if (shapes := [np.shape(array) for array in arrays]) != list(self._shapes.values()):
            raise AssertionError(
                f"the networks' weights do not pair up: torch's come to {shapes}, and "
                f"TensorFlow's are {self._shapes}. If the networks do match, pass `convert`"
            )
        return dict(zip(self._shapes, arrays, strict=True))

    def label(self, name: str) -> str:
        return name if self._convert else f"{self._ours[list(self._shapes).index(name)]} ({name})"

    def _in_order(self, weights: Weights) -> list[np.ndarray]:
        """torch's kernels are [out, in, *window], and Keras's [*window, in, out]."""
        arrays = [weights[name] for name in self._ours]
        for place, (name, x) in enumerate(zip(self._shapes, arrays, strict=False)):
            if name.endswith("kernel") and x.ndim > 1:
                arrays[place] = x.transpose(*range(2, x.ndim), 1, 0)
        return arrays
