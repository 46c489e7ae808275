"""`marl.testing.assert_parity`, on our own losses and on a user's."""

import pytest

import marl
from examples.custom_algorithm import QuantileQ
from marl.core.backends import BACKENDS
from marl.testing import assert_parity
from tests.own_parts import LINEAR, LOSSES, NETWORKS
from tests.parity.cases import built_in_loss


@pytest.mark.parametrize("name", ["mfq", "mfac"])
@pytest.mark.parametrize(("target", "delta"), [("boltzmann", None), ("greedy", 0.5)])
def test_the_built_in_losses(name, target, delta):
    assert_parity(*(built_in_loss(b, name, target, delta) for b in BACKENDS), algorithm=name)


def test_the_examples_agree_on_both_backends():
    algorithm = QuantileQ()
    assert_parity(*LOSSES.values())
    assert_parity(*NETWORKS.values())
    assert_parity(algorithm.torch_loss, algorithm.tensorflow_loss, algorithm=algorithm)


def test_it_says_where_values_part():
    ours, theirs = built_in_loss("torch", "mfq", "greedy"), built_in_loss("tensorflow", "mfq")
    with pytest.raises(AssertionError, match=r"each row's loss: \d+ of 16, most at"):
        assert_parity(ours, theirs)
    with pytest.raises(AssertionError, match="do not pair up"):
        assert_parity(NETWORKS["torch"], LINEAR["tensorflow"])


def test_it_finds_a_gradient_that_parts_where_the_values_agree():
    def loss(online, following, batch):
        error = online(batch["now"])["values"][:, 0] - following(batch["next"])["values"][:, 1]
        return error * error, error

    with pytest.raises(AssertionError, match="the gradient of values/bias") as caught:
        assert_parity(
            lambda online, target, batch: loss(online, online.constant, batch),
            lambda online, target, batch: loss(online, online, batch),
        )
    assert "each row's" not in str(caught.value)


def test_a_loss_is_not_compared_with_a_network():
    with pytest.raises(marl.MarlError, match="two losses"):
        assert_parity(LOSSES["torch"], NETWORKS["tensorflow"])
