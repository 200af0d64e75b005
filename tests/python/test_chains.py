"""Fused calls against float64 and their own steps, and a row's independence from its batch."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import matrices
import preamp
import reference
from helpers import (
    DTYPES,
    FORMAT_NAMES,
    FORMATS,
    activations,
    assert_quantizes,
    assert_rounds_from,
    assert_same_bits,
    randn,
    short,
)

HEADS = ["none", "rms_norm", "add_rms_norm", "layer_norm", "add_layer_norm", "silu", "gelu"]


def run(head, x, other, weight, **options):
    """Returns the result, and the sum or None."""
    if head == "none":
        return (preamp.quantize(x, options.pop("quantize"), **options) if options else x), None
    if head in ("silu", "gelu"):
        return preamp.glu(x, other, activation=head, **options), None
    norm = getattr(preamp, head.removeprefix("add_"))
    return norm(x, weight, residual=other, **options) if head.startswith("add_") else (norm(x, weight, **options), None)


def check_chain(device, head, rotate, format, rows, width, dtype, scale=None):
    x, other = activations(2, rows, width, device=device, dtype=dtype).clamp(-100, 100) / 4
    weight = randn(width, device=device, dtype=dtype)
    y, total = run(head, x, other, weight)
    if head in ("silu", "gelu"):
        assert_rounds_from(y, reference.glu(x, other, head), other.abs() * x.abs())
    elif head != "none":
        centred = "layer" in head
        source = x if total is None else total
        assert_rounds_from(y, reference.norm(source, weight, centred=centred, eps=1e-5 if centred else 1e-6))
    rotated = y
    if rotate:
        rotated = preamp.hadamard(y, rotate)
        assert_rounds_from(rotated, matrices.hadamard(y, rotate))

    q, fused_total = run(head, x, other, weight, rotate=rotate, quantize=format, scale=scale, unquantized=rows % 2 == 1)
    assert_quantizes(q, rotated, scale)
    assert_same_bits(q, preamp.quantize(rotated, format, scale=scale))
    assert q.rotation == (preamp.Hadamard(rotate) if rotate else None)
    if rows % 2 == 1:
        assert_same_bits(q.unquantized, rotated)
    if total is not None:
        assert_same_bits(fused_total, total)


@pytest.mark.parametrize("name", FORMAT_NAMES)
@pytest.mark.parametrize(
    ("head", "rotate", "rows", "width"),
    [
        ("rms_norm", None, 1100, 4096),
        ("add_rms_norm", None, 32, 7168),
        ("add_rms_norm", 32, 1100, 2880),
        ("rms_norm", 16, 1101, 5120),
        ("rms_norm", 128, 1100, 7168),
        ("add_layer_norm", 64, 7, 8192),
        ("silu", None, 1100, 2880),
        ("none", 256, 1100, 8192),
    ],
)
def test_chains_at_the_widths_of_models(device, name, head, rotate, rows, width):
    check_chain(device, head, rotate, name, rows, width, torch.bfloat16, 0.01 if name == "nvfp4" else None)


@pytest.mark.parametrize(
    ("head", "rotate", "name", "width"),
    [
        ("none", 64, "fp8_1x128", 64),
        ("none", 256, "nvfp4", 1280),
        ("silu", None, "fp8_1x128", 576),
        ("rms_norm", 128, "mxfp4", 128),
        ("rms_norm", None, "mxfp8", 138),
        ("layer_norm", 256, "int8_row", 256),
        ("layer_norm", 64, "fp8_1x128", 512),
        ("layer_norm", None, "fp8_1x128", 320),
        ("add_layer_norm", None, "nvfp4", 576),
        ("layer_norm", 32, "fp8_1x128", 1152),
        ("rms_norm", None, "int8_row", 1792),
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
def test_many_short_rows_take_narrower_tiles_and_keep_their_bits(device, head, rotate, name, width, dtype):
    check_chain(device, head, rotate, preamp.Format(name), 2**19 // width + 3, width, dtype)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("dtype", DTYPES, ids=short)
@given(data=st.data())
def test_random_chains(device, head, dtype, data):
    rotate = data.draw(st.sampled_from([None, None, 2, 8, 16, 32, 64, 128, 256]))
    format = data.draw(st.sampled_from(FORMATS))
    unit = rotate or (2 if format.element == "e2m1" else 1)
    width = unit * data.draw(st.integers(1, 6000 // unit))
    takes_scale = format.name in ("fp8_tensor", "nvfp4") and format.scale_rounding is None
    scale = data.draw(st.sampled_from([None, 0.02])) if takes_scale else None
    rows = data.draw(st.sampled_from([1, 2, 33, 130, 301]))
    torch.manual_seed(width)
    check_chain(device, head, rotate, format, rows, width, dtype, scale)


@pytest.mark.parametrize("head", ["rms_norm", "add_layer_norm"])
@pytest.mark.parametrize(("width", "rotate"), [(48, 16), (768, 256), (2880, 16), (8192, 128)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=short)
def test_a_rows_bits_depend_on_that_row_alone(device, head, width, rotate, dtype):
    x, other = activations(2, 2049, width, device=device, dtype=dtype)
    weight = randn(width, device=device)
    options = {"rotate": rotate, "quantize": "fp8_row", "unquantized": True}
    alone, _ = run(head, x[5:6], other[5:6], weight, **options)
    x[6:] = torch.nan
    for first, last in [(0, 32), (0, 60), (1, 256), (2, 600), (0, 2049)]:
        batch, _ = run(head, x[first:last], other[first:last], weight, **options)
        for part in ("unquantized", "data", "scales"):
            assert_same_bits(getattr(batch, part)[5 - first], getattr(alone, part)[0])


@pytest.mark.parametrize(
    ("width", "rotate", "name"), [(2880, 32, "mxfp4"), (4096, 128, "fp8_1x128"), (7168, 64, "mxfp8")]
)
def test_a_batch_of_many_rows_equals_its_pieces(device, width, rotate, name):
    x, weight = activations(9001, width, device=device), randn(width, device=device)
    x[::1000] *= 1e30
    options = {"rotate": rotate, "quantize": name}
    pieces = [preamp.rms_norm(piece, weight, **options).dequantize() for piece in x.split(50)]
    assert_same_bits(preamp.rms_norm(x, weight, **options).dequantize(), torch.cat(pieces))


@pytest.mark.parametrize("name", ["fp8_row", "int8_row"])
@pytest.mark.parametrize(("width", "rotate"), [(4096, 256), (5001, None), (14336, 64), (53248, None)])
def test_a_row_scale_is_the_same_among_few_rows_and_many(device, width, rotate, name):
    gate, up = activations(2, 140, width, device=device)
    gate[1, -1] = torch.inf
    few, many = (preamp.glu(gate[:rows], up[:rows], rotate=rotate, quantize=name) for rows in (5, 140))
    assert_same_bits((few.data, few.scales), (many.data[:5], many.scales[:5]))


def test_the_result_records_its_rotation(device):
    rotation = preamp.Hadamard(signs=[1, -1] * 16)
    q = preamp.hadamard(randn(2, 32, device=device), rotation, inverse=True, quantize="mxfp8")
    assert (q.rotation, q.inverse_rotation) == (preamp.Hadamard(32, signs=rotation.signs), True)
