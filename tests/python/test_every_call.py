"""Awkward memory and awkward values, given to every public call and to its backward pass."""

import pytest
import torch

import preamp
from helpers import assert_same_bits, randn, restride
from programs import DIFFERENTIABLE, PROGRAMS, WIDTH, assert_same_results, evaluate, inputs_of, leaves

# Strides and an offset, for a matrix of 33 rows.
FORMS = {
    "transposed": ((1, 33), 0),
    "one element in": ((WIDTH, 1), 1),
    "odd stride": ((WIDTH + 1, 1), 0),
    "every other element": ((2 * WIDTH + 8, 2), 0),
}
# Their scales span rows, or their results are not laid out by row.
SPAN_ROWS = ("fp8_tensor", "fp8_128x128", "nvfp4", "both copies", "converted", "swizzled")


def outcome(name, inputs):
    return evaluate(name, PROGRAMS[name], [tensor.detach().requires_grad_(name in DIFFERENTIABLE) for tensor in inputs])


def by_row(name, inputs):
    """Each result as floats, with the rows first."""
    results = PROGRAMS[name](*inputs)
    for result in results if isinstance(results, tuple) else (results,):
        values = result.dequantize() if isinstance(result, preamp.Quantized) else result.float()
        yield values.T if name == "over rows" else values


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_form_of_the_inputs_changes_no_bit_and_they_stay_as_they_were(device, name, form):
    x, y, weight = inputs = inputs_of(33, device)
    strides, offset = FORMS[form]
    placed = restride(x, strides, offset), restride(y, strides, offset), restride(weight, strides[1:], offset)
    assert_same_results(outcome(name, placed), outcome(name, inputs))
    assert_same_bits(placed, inputs)


def test_rows_a_gibibyte_apart(device):
    *matrices, weight = inputs = inputs_of(3, device)
    apart = restride(torch.stack(matrices), (WIDTH, 2**30, 1))
    for name in PROGRAMS:
        assert_same_results(outcome(name, (*apart, weight)), outcome(name, inputs))


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_rows_give_empty_results_defined_scales_and_zero_gradients(device, name):
    empty, full = (leaves(outcome(name, inputs_of(rows, device))) for rows in (0, 3))
    for result, model in zip(empty, full, strict=True):
        assert type(result) is type(model)
        if isinstance(result, torch.Tensor):
            assert (result.dtype, result.ndim) == (model.dtype, model.ndim)
            assert result.numel() == 0 or (result.shape == model.shape and result.isfinite().all())
    assert name not in DIFFERENTIABLE or not empty[-1].any()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in SPAN_ROWS])
def test_poisoned_rows_show_and_spoil_no_others(device, name, poison):
    x, y, weight = inputs_of(64, device)
    clean = list(by_row(name, (x[:8], y[:8], weight)))
    x[8:, 37] = poison
    for result, expected in zip(by_row(name, (x, y, weight)), clean, strict=True):
        assert_same_bits(result[:8], expected)
        assert not result[8:].isfinite().all(1).any()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_nan_in_the_incoming_gradient_shows_in_its_row_alone(device, name):
    inputs = inputs_of(33, device, requires_grad=True)
    result = leaves(PROGRAMS[name](*inputs))[0]
    result = result.T if name == "over rows" else result
    incoming = randn(*result.shape, device=device, dtype=result.dtype)
    incoming[5, 37] = torch.nan
    (gradient,) = torch.autograd.grad(result, inputs[0], incoming)
    assert gradient.isnan().any(1).nonzero().tolist() == [[5]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("own matrix", "matmul")])
def test_a_weight_of_another_dtype_is_converted_and_not_reinterpreted(device, name, dtype):
    x, y, weight = inputs_of(5, device)
    weight = weight.half().bfloat16()
    assert_same_results(PROGRAMS[name](x, y, weight.to(dtype)), PROGRAMS[name](x, y, weight))
