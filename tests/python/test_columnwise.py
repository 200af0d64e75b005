"""Both copies from one call, and square blocks."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import preamp
from helpers import (
    DTYPES,
    FORMATS,
    SQUARE_FORMATS,
    Guarded,
    activations,
    assert_quantizes,
    assert_same_bits,
    randn,
    restride,
    short,
)

BLOCK_FORMATS = [format for format in FORMATS if not format.name.endswith("_row")] + SQUARE_FORMATS
SIGNS = [1 if sign == "+" else -1 for sign in "+++-+------+-+--"]
RHT = preamp.Hadamard(16, signs=SIGNS)


def transposed(y, format, rotation=None):
    """With the rows of zeros that fill a byte or a block of the rotation."""
    multiple = rotation.block if rotation else 2 if preamp.Format(format.name).element == "e2m1" else 1
    rows = y.flatten(0, -2)
    return torch.nn.functional.pad(rows.T, (0, -len(rows) % multiple)).contiguous()


@pytest.mark.parametrize("format", BLOCK_FORMATS, ids=short)
@pytest.mark.parametrize("shape", [(256, 384), (3, 43, 202)], ids=short)
def test_both_copies_have_the_reference_bytes(device, format, shape):
    x = activations(*shape, device=device)
    guarded = Guarded(device)
    out = guarded.quantized(shape, format)
    out.columnwise = guarded.quantized(transposed(x, format).shape, format)
    q = preamp.quantize(x, format, columnwise=True, out=out)
    assert_quantizes(q, x)
    assert_quantizes(q.columnwise, transposed(x, format))
    guarded.assert_guards_intact()


@pytest.mark.parametrize("format", [preamp.Format("mxfp8"), preamp.Format("nvfp4")], ids=short)
def test_rows_of_the_copy_may_start_at_any_byte(device, format):
    x = activations(300, 80, device=device)
    guarded = Guarded(device)
    out = guarded.quantized(x.shape, format)
    out.columnwise = guarded.quantized(x.T.shape, format, offset=3, row_gap=1)
    assert_quantizes(preamp.quantize(x, format, columnwise=True, out=out).columnwise, transposed(x, format))
    guarded.assert_guards_intact()


@pytest.mark.parametrize("format", SQUARE_FORMATS, ids=short)
@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_square_blocks_alone(device, format, backend):
    x = activations(150, 290, device=device, dtype=torch.float16)
    x[140, 3] = torch.inf
    scale = 0.5 if format.name == "nvfp4" else None
    q = preamp.quantize(restride(x, (1, 150)), format, scale=scale, backend=backend)
    assert_quantizes(q, x, scale)
    values = q.dequantize()
    assert values[128 : 144 if scale else 150, :16].isnan().all()
    assert (values[:128] - x[:128]).norm() < 0.3 * x[:128].float().norm()


@pytest.mark.parametrize("rows", [0, 1, 17, 129])
@pytest.mark.parametrize(("name", "rotation"), [("fp8_1x128", None), ("mxfp4", None), ("nvfp4", RHT)])
def test_any_row_count(device, rows, name, rotation):
    x = activations(rows, 96, device=device)
    q = preamp.rms_norm(x, quantize=name, columnwise=rotation or True, unquantized=True)
    assert_quantizes(q, q.unquantized)
    assert_same_bits(
        q.columnwise, preamp.quantize(transposed(q.unquantized, q.format, rotation), name, rotate=rotation)
    )
    assert q.columnwise.rotation == rotation
    assert q.columnwise.data.stride(0) % 16 == 0 or rows == 0


@pytest.mark.parametrize(("rows", "width"), [(300, 4096), (5500, 96), (50, 2880), (33, 7168), (20, 8192), (5, 50000)])
def test_nvfp4_pretraining_equals_its_steps(device, norm, rows, width):
    x, residual = activations(2, rows, width, device=device)
    weight = randn(width, device=device)
    y, total = norm(x, weight, residual=residual)
    state, steps = torch.tensor([[7, 3], [7, 3]], device=device)
    options = {"quantize": "nvfp4", "columnwise": RHT, "random_state": state}
    q, _ = norm(x, weight, residual=residual, residual_out=residual, **options)
    expected = preamp.quantize(y, "nvfp4", random_state=steps)
    column = preamp.quantize(transposed(y, q.format, RHT), "nvfp4", rotate=RHT, random_state=steps)
    assert_same_bits((q, q.columnwise, residual, state), (expected, column, total, steps))


@given(data=st.data())
def test_any_chain_equals_its_steps(device, data):
    draw = lambda *choices: data.draw(st.sampled_from(choices))  # noqa: E731
    format, width, dtype = draw(*BLOCK_FORMATS), draw(32, 192, 1152), draw(*DTYPES)
    x, other = activations(2, draw(5, 128, 200), width, device=device, dtype=dtype)
    x[1, 7] = draw(1, 1e30 if dtype is not torch.float16 else 6e4, torch.nan)
    x = restride(x, *draw(((width, 1), 0), ((width + 1, 1), 1), ((1, len(x)), 0)))
    head = draw(
        lambda **later: preamp.layer_norm(x, other[0], other[1], ada_scale=other[2], **later),
        lambda **later: preamp.rms_norm(x, gate=other, **later),
        lambda **later: preamp.glu(x, other, **later),
    )
    shared = {"rotate": draw(None, None, 16, width), "backend": draw("fast", "fast", "fast", "reference")}
    rotation = draw(None, RHT, preamp.Hadamard(32), preamp.Hadamard(128, signs=torch.randn(128).sign()))
    scale = draw(None, 0.1) if format.name in ("nvfp4", "fp8_tensor") and not format.scale_rounding else None
    y = head(**shared)
    q = head(
        **shared, quantize=format, scale=scale, columnwise=rotation or True, unquantized=True, sm_margin=draw(0, 3)
    )
    assert_same_bits((q, q.unquantized), (preamp.quantize(y, format, scale=scale), y))
    options = {"rotate": rotation, "scale": None if rotation else scale, "backend": shared["backend"]}
    assert_same_bits(q.columnwise, preamp.quantize(transposed(y, format, rotation), format, **options))


def test_storage_is_reused_and_a_stale_copy_is_dropped(device):
    x = activations(40, 64, device=device)
    out = preamp.Quantized.empty(x.shape, "mxfp4", device=device, columnwise=32)
    copy = out.columnwise
    assert preamp.quantize(x, "mxfp4", columnwise=32, out=out).columnwise is copy
    assert_same_bits(copy, preamp.quantize(x, "mxfp4", columnwise=32).columnwise)
    assert preamp.quantize(x, "mxfp4", out=out).columnwise is None


@pytest.mark.gpu
def test_pretraining_keeps_no_intermediate():
    x = randn(1024, 4096, device="cuda")
    out = preamp.Quantized.empty(x.shape, "nvfp4", device="cuda", columnwise=RHT)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    preamp.rms_norm(x, quantize="nvfp4", columnwise=RHT, out=out)
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= 16 * len(x) + 512
