"""torch's dense layer gives the same numbers by its faster routes, such as oneDNN."""

import pytest
import torch

from marl.torch import tensors


@pytest.fixture
def operands(monkeypatch):
    monkeypatch.setattr(tensors, "PREFERS_ONEDNN", True)
    generator = torch.Generator().manual_seed(0)
    shapes = (1024, 96), (96, 256), (256,)
    x, kernel, bias = (torch.randn(shape, generator=generator) / 8 for shape in shapes)
    return [operand.requires_grad_() for operand in (x, kernel[:, ::2], bias[::2])]


def two_derivatives(y, operands):
    first = torch.autograd.grad(y.tanh().sum(), operands, create_graph=True)
    return y, *first, *torch.autograd.grad(first[0].square().sum(), operands)


def test_its_values_and_two_derivatives_are_autograds(operands):
    x, kernel, bias = operands
    y = tensors.dense_matmul(*operands)
    assert "OneDnn" in y.grad_fn.name()
    expected = two_derivatives(x.double() @ kernel.double() + bias, operands)
    for found, true in zip(two_derivatives(y, operands), expected, strict=True):
        assert (found - true).abs().max() <= 1e-5 * true.abs().max()


def test_a_loss_may_still_use_torch_func(operands):
    x, kernel, bias = operands
    slope = torch.func.grad(lambda x: tensors.dense_matmul(x, kernel, bias).sum())(x)
    torch.testing.assert_close(slope, kernel.sum(1).expand_as(x))


def test_a_narrow_kernel_gives_the_same_values_and_derivatives(operands):
    x, kernel, bias = operands
    narrow = x, kernel[:, :5], bias[:5]
    expected = two_derivatives(x.double() @ narrow[1].double() + narrow[2], narrow)
    for found, true in zip(
        two_derivatives(tensors.dense_matmul(*narrow), narrow), expected, strict=True
    ):
        assert (found - true).abs().max() <= 1e-5 * true.abs().max()
