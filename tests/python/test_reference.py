"""The reference back end, and float64 tensors."""

import pytest
import torch

import matrices
import preamp
import reference
from gradients import check_norm
from helpers import (
    DTYPES,
    FORMATS,
    Guarded,
    activations,
    assert_quantizes,
    assert_rounds_from,
    assert_same_bits,
    randn,
    short,
)


@pytest.mark.parametrize(
    ("shape", "dims"), [((5, 3), -1), ((700, 130), -1), ((3, 5000), -1), ((6, 9, 11), (0, 2))], ids=short
)
def test_float64_throughout(device, norm, shape, dims):
    x, residual = torch.randn(2, *shape, dtype=torch.float64, device=device)
    weight, bias = torch.randn(2, *x.sum(1 if dims != -1 else 0).shape, dtype=torch.float64, device=device)
    y, total = check_norm(norm, {"x": x, "residual": residual, "weight": weight, "bias": bias}, dims=dims)
    assert y.dtype == total.dtype == torch.float64


@pytest.mark.parametrize("position", ["before", "after"])
def test_gradients_agree_with_finite_differences(device, norm, position):
    def call(x, weight, gate, scale):
        return norm(x, weight[0], gate=gate, gate_position=position, ada_scale=scale[:1], rotate=4)

    tensors = [torch.randn(3, 8, dtype=torch.float64, device=device, requires_grad=True) for _ in range(4)]
    assert torch.autograd.gradcheck(call, tensors)


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh", "sigmoid"])
def test_gates_and_rotations_in_float64(device, activation):
    gate, up = 4 * torch.randn(2, 9, 512, dtype=torch.float64, device=device)
    y = preamp.glu(gate, up.float(), activation=activation)
    assert_rounds_from(y, reference.glu(gate, up.float(), activation))
    rotation = preamp.Hadamard(256, signs=torch.randn(256).sign(), gain=0.1)
    rotated = preamp.hadamard(y, rotation)
    assert_rounds_from(rotated, matrices.hadamard(y, 256, torch.tensor(rotation.signs), 0.1))
    assert_rounds_from(preamp.hadamard(rotated, rotation, inverse=True), y)


@pytest.mark.parametrize("dtype", DTYPES, ids=short)
def test_the_reference_rounds_the_exact_value_once(device, norm, dtype):
    x, weight = activations(300, 1000, device=device, dtype=dtype), randn(1000, device=device)
    exact = reference.norm(x, weight, centred=norm is preamp.layer_norm, eps=0.01)
    assert_rounds_from(norm(x, weight, eps=0.01, dtype=torch.float64), exact)
    y = norm(x, weight, eps=0.01, backend="Reference", out=x)
    for direction in (torch.inf, -torch.inf):
        neighbour = y.cpu().nextafter(torch.tensor(direction, dtype=dtype)).to(device)
        assert ((y - exact).abs() <= (neighbour - exact).abs() + 1e-14).all()


def test_squares_that_leave_float64(device, norm):
    x = torch.randn(3, 100, dtype=torch.float64, device=device)
    scaled = x * torch.tensor([[1e300], [1e-300], [1e160]], dtype=torch.float64, device=device)
    assert_rounds_from(norm(scaled, eps=0), reference.norm(x, centred=norm is preamp.layer_norm, eps=0))


@pytest.mark.parametrize("format", FORMATS, ids=short)
def test_the_reference_quantizes_to_the_same_bits(device, format):
    x = activations(131, 330, device=device)
    for poisoned in (False, True):
        x[7, 40] = torch.inf if poisoned else 0
        guarded = Guarded(device)
        q = preamp.quantize(x, format, backend="reference", out=guarded.quantized(x.shape, format))
        assert_quantizes(q, x)
        assert_same_bits(preamp.quantize(x.double(), format), q)
        exact = reference.dequantize(*reference.quantize(x, format), format)
        torch.testing.assert_close(q.dequantize(torch.float64).cpu(), exact, rtol=0, atol=0, equal_nan=True)
        guarded.assert_guards_intact()


@pytest.mark.parametrize(("name", "scale"), [("fp8_tensor", 0.01), ("nvfp4", None), ("int8_row", None)])
def test_the_reference_keeps_the_rounding_points(device, name, scale):
    x, residual, gate = activations(3, 20, 256, device=device)
    options = {"residual": residual, "round_before_weight": True, "backend": "reference"}
    y, total = preamp.rms_norm(x, gate[0], **options)
    assert torch.equal(y, gate[0] * preamp.rms_norm(total, backend="reference"))
    y = preamp.hadamard(preamp.glu(gate, y, backend="reference"), 32, backend="reference")
    assert_quantizes(
        preamp.rms_norm(x, gate[0], gate=gate, rotate=32, quantize=name, scale=scale, **options)[0], y, scale
    )


def test_values_past_float32_quantize_as_its_largest(device):
    x = torch.tensor([[1e300, -1e300, 0, 1]], dtype=torch.float64, device=device)
    assert preamp.quantize(x, "int8_row").data.tolist() == [[127, -127, 0, 0]]
