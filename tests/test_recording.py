"""torch's record of a call gives what the call would, or else is not made."""

from functools import partial, wraps

import numpy as np
import pytest
import torch

import marl
from marl.torch import capturable, graphs, q_loss, recording
from tests.helpers import SMALL, SMALL_PPO, weights_of


def inputs_of(seed, *sizes):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(size, generator=generator) for size in sizes]


def test_a_replay_takes_the_backward_pass_and_sees_the_weights_as_they_are_now():
    weights = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)

    def step(given):
        with torch.enable_grad():
            (slope,) = torch.autograd.grad((given[0] @ weights.t()).relu().square().sum(), weights)
        weights.detach().sub_(slope / 100)
        return {"slope": slope}

    _, replay = recording.record(step, [torch.zeros(1, 2)])
    # The outputs are 3 and 7, and after one step 2.88 and 6.72.
    for slope in ([6, 14], [5.76, 13.44]):
        found = replay([torch.ones(1, 2)])["slope"]
        torch.testing.assert_close(found, torch.tensor([slope] * 2, dtype=torch.float32).t())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: torch.ones(()).add_(x.sum()),  # a constant that is changed
        lambda x, y: x.add_(1)[1:].mul_(y[1:]).sum() + x,  # through a view
        lambda x, y: x.data * y.detach(),
        lambda x, y: torch.max(torch.stack([x, y]), 0).values + torch.cat(x.chunk(2)[::-1]),
        lambda x, y: torch.add(x, y, alpha=3, out=torch.empty(4)),
        lambda x, y: x.gather(0, y.argsort()) + torch.zeros(0).sum(),
    ],
)
def test_a_replay_gives_what_the_function_does(function):
    def run(given):
        return {"result": function(*given)}

    (same,) = inputs_of(0, 4)
    _, replay = recording.record(run, [same, same])
    for seed in (1, 2):
        ours, theirs = (call(inputs_of(seed, 4, 4))["result"] for call in (replay, run))
        assert torch.equal(ours, theirs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 0].mean(),
        lambda x: torch.tensor([x.mean(), x.std()]),
        lambda x: torch.add(x, 1, out=torch.empty(0)),
        lambda x: x.tensor_split(x.argmax()[None])[1],
        lambda x: x * max(x.tolist()),
        lambda x: torch.from_numpy(np.tanh(x.numpy())),
        lambda x: x * float(np.asarray(x).max()),
        lambda x: x + torch.rand(4),
        lambda x: x.unsqueeze_(0),
        lambda x: x.to_sparse().sum(),
    ],
)
def test_code_that_depends_on_its_numbers_or_draws_is_run_and_not_recorded(function):
    outputs, replay = recording.record(lambda given: {"y": function(*given)}, inputs_of(0, 4))
    assert outputs["y"].isfinite().all()
    assert replay is None


BATTLE = ("env.id=battle", "env.kwargs.map_size=16")


@pytest.mark.parametrize(
    "settings",
    [
        (*SMALL, *BATTLE, "learner.loss=huber", "learner.weight_decay=0.1"),
        (*SMALL, *BATTLE, "algorithm=mfac", "mean_action.estimator=attention"),
        (*SMALL, *BATTLE, "algorithm=qmix", "network.encoder=gru"),
        (*SMALL_PPO, "env.id=squeeze", "env.kwargs.agents=4", "overlap=false"),
    ],
)
def test_training_gives_the_same_weights_with_and_without_replays(settings, train, monkeypatch):
    replayed, replay = [], recording._replay

    def weights():
        return weights_of(train(marl.load_config(None, *settings)))

    monkeypatch.setattr(recording, "_replay", lambda *a: replayed.append(a[2]) or replay(*a))
    ours = weights()
    assert sum("report" in outputs for outputs in replayed) >= 3
    monkeypatch.setattr(graphs, "record", lambda run, inputs: (run(inputs), None))
    np.testing.assert_equal(ours, weights())


def test_the_mark_does_not_pass_to_a_wrapper_or_a_subclass():
    @capturable
    class Marked(torch.nn.Module):
        @capturable
        def loss(self): ...

    class Child(Marked): ...

    assert graphs.is_capturable(partial(q_loss, greedy=True), Marked(), Marked().loss)
    assert not graphs.is_capturable(wraps(q_loss)(lambda *given: q_loss(*given)))
    assert not graphs.is_capturable(Child())
