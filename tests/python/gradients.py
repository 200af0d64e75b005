"""Checks a norm's results and every gradient against autograd in float64."""

import torch

import matrices
import preamp
import reference
from helpers import assert_rounds_from


def rounded_to(actual, exact):
    """The value that preamp rounded a stage to, with the gradient of the exact one."""
    return exact + (actual.double() - exact).detach()


def exact_results(norm, tensors, given, actual_sum, dims=-1, rotate=None, **options):
    """`tensors` are float64 copies of those `given`."""
    activation, before = options.get("gate_activation", "silu"), options.get("gate_position") == "before"
    x, gate = tensors["x"], tensors.get("gate")
    if "residual_gate" in tensors:
        x = x * reference.ranked(tensors["residual_gate"], x, dims)
    if "residual" in tensors:
        x = x + tensors["residual"]
        assert_rounds_from(actual_sum, x, 1)
        x = rounded_to(actual_sum, x)
    if before:
        x = rounded_to(preamp.glu(given["gate"], given["x"], activation=activation), reference.glu(gate, x, activation))
    centred = norm is preamp.layer_norm
    y = reference.norm(
        x,
        **{name: tensors.get(name) for name in ("weight", "bias", "ada_scale", "ada_shift")},
        centred=centred,
        eps=1e-5 if centred else 1e-6,
        zero_centered=options.get("zero_centered", False),
        dims=dims,
    )
    if gate is not None and not before:
        y = reference.glu(gate, y, activation)
    if rotate is not None:
        y = matrices.hadamard(y, rotate.block, torch.tensor(rotate.signs), rotate.gain)
    return (y, x) if "residual" in tensors else (y,)


def assert_close_to_exact(actual, exact, terms=1):
    """For operands of about unit size, where an element is a sum of `terms` products."""
    assert_rounds_from(actual, exact, 4 * max(exact.square().mean().sqrt(), terms**0.5))


def check_norm(norm, tensors, frozen=(), **options):
    """Every tensor that is not `frozen` gets a gradient. Returns the results."""
    leaves = {name: tensor.detach().requires_grad_(name not in frozen) for name, tensor in tensors.items()}
    doubles = {name: tensor.detach().double().requires_grad_() for name, tensor in tensors.items()}
    results = norm(**leaves, **options)
    results = results if isinstance(results, tuple) else (results,)
    exact = exact_results(norm, doubles, tensors, results[-1], **options)
    # A gate after the norm reads a rounded result.
    if "gate" not in tensors or options.get("gate_position") == "before" or results[0].itemsize > 2:
        assert_close_to_exact(results[0], exact[0])

    incoming = [torch.empty_like(result).copy_(torch.randn(result.shape)) for result in results]
    names = [name for name in tensors if name not in frozen]
    actual = torch.autograd.grad(results, [leaves[name] for name in names], incoming)
    expected = torch.autograd.grad(exact, [doubles[name] for name in names], [grad.double() for grad in incoming])
    for name, gradient, exact_gradient in zip(names, actual, expected, strict=True):
        assert gradient.dtype == tensors[name].dtype
        assert_close_to_exact(gradient, exact_gradient, tensors["x"].numel() / gradient.numel())
    return results
