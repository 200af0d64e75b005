"""preamp.nn against torch.nn in float64."""

import pytest
import torch

import preamp
from helpers import DTYPES, activations, assert_rounds_from, assert_same_bits, randn

MODULES = [
    ("RMSNorm", (96,), {"eps": 1e-3}),
    ("RMSNorm", ((3, 96),), {"eps": 1e-6}),
    ("RMSNorm", (96, 1e-6, False), {}),
    ("LayerNorm", (96,), {}),
    ("LayerNorm", ([3, 96], 1e-3), {"bias": False}),
    ("LayerNorm", (96,), {"elementwise_affine": False}),
]


def twins(name, arguments, keywords, **placement):
    ours = getattr(preamp.nn, name)(*arguments, **keywords, **placement)
    theirs = getattr(torch.nn, name)(*arguments, **keywords, device=placement["device"], dtype=torch.float64)
    ours.load_state_dict({key: torch.randn_like(value) for key, value in theirs.state_dict().items()})
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("module", MODULES, ids=str)
def test_a_module_shares_state_and_results_with_pytorchs(module, dtype, device):
    ours, theirs = twins(*module, device=device, dtype=dtype)
    x = activations(5, 3, 96, device=device, dtype=dtype)
    assert_rounds_from(ours(x).detach(), theirs(x.double()).detach())


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_a_residual_gives_the_sum_and_every_gradient(module, device):
    ours, theirs = twins(*module, device=device, dtype=torch.float32)
    x, residual, *grads = randn(4, 5, 3, 96, device=device, dtype=torch.float32)
    inputs = [x.requires_grad_(), residual.requires_grad_()]
    total = x.double() + residual.double()
    expected = torch.autograd.grad((theirs(total), total), [*inputs, *theirs.parameters()], grads)
    actual = torch.autograd.grad(ours(x, residual), [*inputs, *ours.parameters()], grads)
    torch.testing.assert_close(actual, expected, check_dtype=False, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
def test_the_default_epsilon_is_pytorchs(dtype, device):
    x = randn(4, 64, device=device, dtype=dtype) * (1e-8 if dtype is torch.float64 else 3e-4)
    ours, theirs = (nn.RMSNorm(64, device=device, dtype=dtype) for nn in (preamp.nn, torch.nn))
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("kind", [preamp.nn.RMSNorm, preamp.nn.LayerNorm])
def test_autocast_changes_no_bit(kind, device):
    module, x = kind(64, device=device), randn(4, 64, device=device)
    with torch.autocast(device, torch.bfloat16):
        inside = module(x)
    assert inside.dtype is x.dtype
    assert_same_bits(inside.detach(), module(x).detach())


@pytest.mark.parametrize("kind", [preamp.nn.RMSNorm, preamp.nn.LayerNorm])
def test_a_wrong_input_is_named_even_without_weights(kind):
    module = kind((3, 8), elementwise_affine=False)
    for shape in [(8,), (2, 8, 3), (3, 9)]:
        with pytest.raises(ValueError, match=r"must end in \[3, 8\]"):
            module(torch.ones(shape))
    with pytest.raises(TypeError, match="int64"):
        module(torch.ones(3, 8, dtype=torch.int64))
    with pytest.raises(TypeError, match="got list"):
        module([1.0])
